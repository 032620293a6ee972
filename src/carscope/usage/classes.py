"""The classes of concept examples that come without labels.

The model's own predictions will not do: if it uses the concept, they change with it, and balancing
on them would hide the effect. So each example takes the class of its nearest audited neighbours.
If the positives are unlike any of those, the concept is first added to the neighbours that lack it.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from carscope.probes.fast.gram import Products
from carscope.util.arrays import Array

NEIGHBOURS = 7
STRANGERS = 0.2  # twice the share that lies that far out by chance
OTHER_SIDE = 0.01  # weight, which matters only for a class that one side lacks
NEARLY_BEST = 0.05  # a shallower view may make this many more errors


@dataclass(frozen=True)
class View:
    """Values for the audited examples, and for those whose classes are wanted."""

    audited: Array
    examples: Array


@dataclass(frozen=True)
class Guess:
    """Each has a row for each example and a column for each class."""

    likeliest: Array
    unbiased: Array  # noisy, but its mean over any set is that set's mix of classes
    error: float  # how often the likeliest is wrong, among the audited examples


def guess_classes(
    views: Sequence[View],
    labels: Array,
    groups: Array,
    inside: Array,
    has_concept: Array,
    others: View,
) -> Guess:
    """``views`` go from shallow to deep. ``labels``, ``groups`` and ``inside`` are the audited's.

    The shallowest view that will do is the one that the concept changes least. ``others`` has a
    column for each other concept.
    """
    known, codes = np.unique(labels, axis=0, return_inverse=True)
    classes = np.eye(len(known))[codes.ravel()]
    errors = [
        float(
            np.mean(_votes(_to_other_groups(v.audited, groups), classes).argmax(1) != codes.ravel())
        )
        for v in views
    ]
    chosen = next(n for n, error in enumerate(errors) if error <= min(errors) + NEARLY_BEST)
    audited, examples = views[chosen].audited, views[chosen].examples

    def votes_among(examples: Array, audited: Array, classes: Array) -> Array:
        return _votes(Products(examples, audited).squared_distances, classes)

    votes, alike = votes_among(examples, audited, classes), [audited, audited]
    if not _resemble(examples[has_concept == 1], audited[inside == 1], groups[inside == 1]):
        # Among examples that all lack the concept, having it favours no class.
        votes = votes_among(examples, audited[inside == 0], classes[inside == 0])
        for _ in range(2):
            guesses = votes.argmax(axis=1)
            share = np.bincount(guesses, has_concept) / np.maximum(np.bincount(guesses), 1)
            spare = has_concept - share[guesses]
            shift = spare @ examples / (spare @ has_concept or 1)  # with the classes held level
            alike = [
                audited + np.outer(side - inside, shift).astype(audited.dtype) for side in (0, 1)
            ]
            for side in (0, 1):
                votes[has_concept == side] = votes_among(
                    examples[has_concept == side], alike[side], classes
                )
    unbiased = np.empty_like(votes)
    for side in (0, 1):
        # Neighbours share an example's concepts, and with them a mix of classes. So the votes'
        # errors are measured for each side, and for each other concept.
        root, here = np.where(inside == side, 1, OTHER_SIDE)[:, None] ** 0.5, has_concept == side
        tried = _votes(_to_other_groups(alike[side], groups), classes)
        fitted = np.linalg.lstsq(np.hstack([classes, others.audited]) * root, tried * root)[0]
        confusion, by_others = np.split(fitted, [len(known)])
        corrected = votes[here] - others.examples[here] @ by_others
        unbiased[here] = corrected @ np.linalg.pinv(confusion, rcond=0.2)
    return Guess(known[votes.argmax(axis=1)], unbiased @ known, errors[chosen])


def _resemble(examples: Array, audited: Array, groups: Array) -> bool:
    """Whether the examples are about as near the audited ones as those are to each other."""
    if len(np.unique(groups)) < 2 * NEIGHBOURS:
        return False
    nearest = Products(examples, audited).squared_distances.min(axis=1)
    usual = _to_other_groups(audited, groups).min(axis=1)
    return bool(np.mean(nearest > np.quantile(usual, 0.9)) < STRANGERS)


def _to_other_groups(values: Array, groups: Array) -> Array:
    distances = Products(values, values).squared_distances
    return np.where(groups[:, None] == groups, np.inf, distances)


def _votes(distances: Array, classes: Array) -> Array:
    nearest = np.argsort(distances, axis=1, kind="stable")[:, :NEIGHBOURS]
    weights = 1 - 0.01 * np.arange(nearest.shape[1])  # ties go to the nearest
    return np.einsum("ijk,j->ik", classes[nearest], weights / weights.sum())

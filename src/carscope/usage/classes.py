"""The classes of concept examples that come without labels.

The model's own predictions will not do: if it uses the concept, they change with it, and balancing
on them would hide the effect. So each example takes the class of its nearest audited neighbours.
If the positives are unlike any of those, the concept is first added to the neighbours that lack it.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from carscope.arrays import Array
from carscope.method.gram import Products

NEIGHBOURS = 5
STRANGERS = 0.2  # twice the share that lies that far out by chance
NEARLY_BEST = 0.05  # a shallower view may make this many more errors


@dataclass(frozen=True)
class View:
    """The raw inputs or one layer."""

    audited: Array
    examples: Array


def guess_classes(
    views: Sequence[View], labels: Array, groups: Array, inside: Array, has_concept: Array
) -> tuple[Array, float]:
    """Each example's row of labels, and how often the guess is wrong for the audited examples.

    ``views`` go from shallow to deep, and ``labels``, ``groups`` and ``inside`` describe the
    audited examples. The shallowest view that will do is the one that the concept changes least.
    """
    known, classes = np.unique(labels, axis=0, return_inverse=True)
    classes = classes.ravel()
    errors = [
        float(np.mean(_vote(_to_other_groups(v.audited, groups), classes) != classes))
        for v in views
    ]
    chosen = next(n for n, error in enumerate(errors) if error <= min(errors) + NEARLY_BEST)
    audited, examples = views[chosen].audited, views[chosen].examples
    guesses = _nearest_class(examples, audited, classes)
    if not _resemble(examples[has_concept == 1], audited[inside == 1], groups[inside == 1]):
        # Among examples that all lack the concept, having it favours no class.
        guesses = _nearest_class(examples, audited[inside == 0], classes[inside == 0])
        for _ in range(2):
            share = np.bincount(guesses, has_concept) / np.maximum(np.bincount(guesses), 1)
            spare = has_concept - share[guesses]
            shift = spare @ examples / (spare @ has_concept or 1)  # with the classes held level
            for side in (0, 1):
                alike = audited + np.outer(side - inside, shift).astype(audited.dtype)
                guesses[has_concept == side] = _nearest_class(
                    examples[has_concept == side], alike, classes
                )
    return known[guesses], errors[chosen]


def _resemble(examples: Array, audited: Array, groups: Array) -> bool:
    """Whether the examples are about as near the audited ones as those are to each other."""
    if len(np.unique(groups)) < 2 * NEIGHBOURS:
        return False
    nearest = Products(examples, audited).squared_distances.min(axis=1)
    usual = _to_other_groups(audited, groups).min(axis=1)
    return bool(np.mean(nearest > np.quantile(usual, 0.9)) < STRANGERS)


def _nearest_class(examples: Array, audited: Array, classes: Array) -> Array:
    return _vote(Products(examples, audited).squared_distances, classes)


def _to_other_groups(values: Array, groups: Array) -> Array:
    distances = Products(values, values).squared_distances
    return np.where(groups[:, None] == groups, np.inf, distances)


def _vote(distances: Array, classes: Array) -> Array:
    nearest = classes[np.argsort(distances, axis=1, kind="stable")[:, :NEIGHBOURS]]
    votes = (nearest[:, :, None] == nearest[:, None]).sum(axis=2)
    return nearest[np.arange(len(nearest)), votes.argmax(axis=1)]  # ties go to the nearest

"""Judging from the data whether a concept causes the label, or only goes with it.

If it only goes with the label, sides must be compared within each label. If it is a cause, they
must not be: among patients with one outcome, those with one risk factor have fewer of the others.
``within`` and ``across`` are those two comparisons, of the same labelled examples.
"""

from enum import Enum, auto

import numpy as np

from carscope.effects.adjustment import Adjustment, residuals
from carscope.stats.folds import assign_folds, splits
from carscope.util.arrays import Array

CLEAR = 3.0  # standard errors
OWN_INPUT = 1.0  # standard deviations between the sides, beyond which an input is the concept's own
MOST_FITTED = 1500  # examples a fold


class Role(Enum):
    CAUSE = auto()
    NO_CAUSE = auto()
    UNKNOWN = auto()


def role_by_inputs(within: Adjustment, across: Adjustment, inputs: Array) -> Role:
    """The rest of the input predicts the label too. A fair comparison leaves that rest equal."""
    others = across.main_terms  # a constant, and the other concepts
    design = np.column_stack([others, within.has_concept])
    rest = residuals(inputs, design)
    gaps = [abs(reading.weights.astype(inputs.dtype) @ inputs) for reading in (within, across)]
    shows_concept = np.minimum(*gaps) > OWN_INPUT * rest.std(axis=0)
    if shows_concept.all():
        return Role.UNKNOWN
    # How much each example's label goes with the concept.
    labels = residuals(within.label_columns, others)
    leaning = labels @ np.linalg.lstsq(labels, within.has_concept.astype(float))[0]
    target = residuals(leaning, design)
    score, fitting = _score(
        inputs[:, ~shows_concept], rest[:, ~shows_concept], target, within.groups, within.weights
    )
    left, plain = within.weights @ score, across.weights @ score
    error = np.sqrt(within.variance(score[:, None])[0][0] + fitting)
    if left < -CLEAR * error and abs(plain) < -left / 2:
        return Role.CAUSE
    # A cause would have left about as much, with the opposite sign, as adjusting took away.
    return Role.NO_CAUSE if abs(left) < 2 * error < plain / 2 else Role.UNKNOWN


def role_by_logits(within: Adjustment, across: Adjustment, logits: Array) -> Role:
    """A model that used a cause would be surer, within a label, of the examples that have it."""
    direction = across.weights @ logits
    margins = (logits @ direction)[:, None]
    with_labels = np.column_stack([across.main_terms, within.label_columns])
    before, after = (residuals(margins, terms).var() for terms in (across.main_terms, with_labels))
    # The part of the plain difference that such a model would keep within the labels.
    expected = (direction @ direction) * after / (before or 1)
    kept = within.estimate(margins, 0.05)
    return Role.NO_CAUSE if kept.most[0] < expected else Role.UNKNOWN


def _score(
    inputs: Array, rest: Array, target: Array, groups: Array, weights: Array
) -> tuple[Array, float]:
    """Ridge predictions out of fold, and the variance that fitting adds to their weighted sum."""
    score, slopes = np.zeros(len(target)), np.zeros(weights.shape)
    centred = inputs - inputs.mean(axis=0)
    for train, test in splits(assign_folds(target > 0, groups, 3)):
        train = train[:: -(-len(train) // MOST_FITTED)]
        gram = (rest[train] @ rest[train].T).astype(np.float64)
        ridge = np.eye(len(train)) * (np.trace(gram) / len(train) or 1)
        cross = centred[test] @ rest[train].T
        wanted = np.column_stack([target[train], weights[test] @ cross])
        fitted, slope = np.linalg.solve(gram + ridge, wanted).T
        score[test] = cross @ fitted
        slopes[train] += slope
    errors = residuals(target, np.column_stack([np.ones(len(score)), score]))
    return score, float(slopes**2 @ errors**2)

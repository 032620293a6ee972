"""Noticing that the original model was trained on the examples that the repair was given.

Its figures on them are then too good, so it is neither a yardstick nor something to build on.
"""

from enum import StrEnum

import numpy as np

from carscope.errors import InputError
from carscope.repairing.cloning import rows_fitted
from carscope.repairing.design import RepairDesign
from carscope.repairing.estimator import Estimators
from carscope.repairing.quality import squared_errors
from carscope.util.arrays import Array

ENOUGH = 1000  # examples to compare on
LEARNED = 0.75  # of what a clone gains on an example by being fitted on it
SAME = 0.05  # of the squared difference that being fitted on an example makes
MORE_ROWS = 1.25
DIRECTIONS, FEWEST_SLOPES, FLAT = 32, 6, 0.1  # the last is a quarter of what fresh examples give


class Seen(StrEnum):
    NO = ""
    THESE = "these"
    THESE_AND_MORE = "more"


def by_estimator(estimators: Estimators, original: Array) -> Seen:
    """Test if the original is like a clone fitted on the examples, and unlike one that was not."""
    design, seed, predict = estimators.design, estimators.seed, estimators.probabilities
    rows, held_out = [], []
    try:
        for fold, others in design.without_fold.items():
            rows.append(design.examples[design.folds[design.examples] == fold])
            held_out.append(predict(estimators.as_given(others.examples, seed), rows[-1]))
            if sum(map(len, rows)) >= ENOUGH:
                break
        tried, clone = np.concatenate(rows), estimators.as_given(design.examples, seed)
    except InputError:  # it cannot be refitted, which the remedies will report
        return Seen.NO
    given = design.kind.responses(original[design.at(tried)])
    inside, outside = predict(clone, tried), np.concatenate(held_out)
    apart, fitting = (((p - inside) ** 2).sum() for p in (given, outside))
    if apart < SAME * fitting:
        return Seen.THESE
    loss, least, most = (
        squared_errors(p, design.classes[tried]).mean() for p in (given, inside, outside)
    )
    if most - loss < LEARNED * (most - least):
        return Seen.NO
    if rows_fitted(estimators.original) > MORE_ROWS * rows_fitted(clone):
        return Seen.THESE_AND_MORE if most - loss > 0.01 else Seen.NO
    # A model that had far more examples may be as good, but it errs in other places.
    reseeded = predict(estimators.as_given(design.examples[::-1], seed + 1), tried)
    chance = ((reseeded - inside) ** 2).sum()
    return Seen.THESE if apart < min(2 * chance + SAME * fitting, fitting) else Seen.NO


def by_head(design: RepairDesign, features: Array, original: Array) -> Seen:
    """Test if the loss is flatter round the head's weights than fresh examples could make it."""
    places = design.at(design.examples)
    values = features[places] - features[places].mean(axis=0)
    _, sizes, axes = np.linalg.svd(values[:: -(-len(values) // 5000)], full_matrices=False)
    axes = axes[: min(DIRECTIONS, (sizes > 1e-3 * sizes[0]).sum())]
    wanted = np.eye(original.shape[1])[design.classes[design.examples]]
    errors = (design.kind.responses(original[places]) - wanted)[:, 1:]
    along = values @ axes.T
    slopes = (along.T @ errors) ** 2 / ((along**2).T @ errors**2 + 1e-300)
    flat = slopes.size >= FEWEST_SLOPES and np.median(slopes) < FLAT * min(1, slopes.size / 24)
    return Seen.THESE if flat and errors.any() else Seen.NO

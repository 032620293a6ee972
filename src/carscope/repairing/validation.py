"""Scoring a candidate repair on validation examples."""

from typing import NamedTuple

import numpy as np
from scipy.special import log_softmax

from carscope.repairing.design import RepairDesign
from carscope.util.arrays import Array

LEEWAY, WEIGHT = 0.3, 3.0  # of the bound; the loss that each unit of effect past that adds
SUREST = 10.0  # the most that one example adds to the loss


class Validated(NamedTuple):
    score: float  # lower is better
    balanced_accuracy: float
    effect: float  # the largest, of any concept on any class


def validated(design: RepairDesign, logits: Array, rows: Array, bound: float) -> Validated:
    """``logits`` has a line for each of ``rows``, from a fit that has not seen it."""
    weights, classes = design.weights(rows), design.classes[rows]
    logs = log_softmax(logits.astype(np.float64), axis=1)
    loss = weights @ np.minimum(-logs[np.arange(len(rows)), classes], SUREST)
    changes = design.contrasts(np.exp(logs), rows)
    effect = max((abs(own.mean(axis=0)).max() for own in changes), default=0)
    score = loss + WEIGHT * max(effect - LEEWAY * bound, 0)
    return Validated(
        float(score), float(weights @ (logits.argmax(axis=1) == classes)), float(effect)
    )

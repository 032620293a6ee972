"""Scaling and shifting logits, so that their probabilities match a mixture's labels."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.optimize import minimize
from scipy.special import softmax

from carscope.estimators import log_of
from carscope.repairing.design import RepairDesign
from carscope.repairing.mixture import Mixture
from carscope.util.arrays import Array

FACTORS = 0.05, 10.0  # by which the logits may be scaled
EVEN = 30.0  # the weight of errors that differ between a concept's values
RIDGE = 0.1  # in examples, on the shifts, which a class that a value never has would make infinite


class Calibration(NamedTuple):
    """A scale and shifts for logits. Each further term after the logits has its own shift."""

    factor: float
    shifts: Array  # (terms, classes), of which the first is for a constant

    def applied(self, outputs: Array) -> Array:
        logits, terms = np.split(outputs, [self.shifts.shape[1]], axis=1)
        return self.factor * logits + self.shifts[0] + terms @ self.shifts[1:]


def calibration(outputs: Array, mixture: Mixture) -> Calibration:
    """Fit a calibration to ``outputs``, which has a line for each entry of the mixture."""
    # A line for each class, as NumPy is slow to sum along a short last axis.
    logits, terms = np.split(outputs.T.astype(np.float64, order="C"), [len(mixture.class_shares)])
    columns = np.vstack([np.ones(len(outputs)), terms])
    wanted, weights = np.eye(len(logits))[:, mixture.classes], mixture.weights
    ridge, logits = RIDGE / len(outputs), logits - logits.mean(axis=0)
    # The loss alone would keep some of a probe for what it says of the class, and so the effect.
    values = _values(mixture) * weights[:, None] * bool(terms.size)
    values = values / np.sqrt(values.sum(axis=0) + 1e-12)

    def unpacked(flat: Array) -> Calibration:
        return Calibration(float(flat[0]), flat[1:].reshape(-1, len(logits)))

    def loss(flat: Array) -> tuple[float, Array]:
        factor, shifts = unpacked(flat)
        chances, surprise = cross_entropy(factor * logits + shifts.T @ columns, wanted, weights)
        off = (chances - wanted) @ values  # the mean error at each value
        pull = 2 * EVEN * off @ values.T
        errors = weights * (chances - wanted) + chances * (pull - (pull * chances).sum(axis=0))
        penalty = ridge * (shifts**2).sum() / 2 + EVEN * (off**2).sum()
        return penalty + surprise, np.append(
            np.vdot(errors, logits), columns @ errors.T + ridge * shifts
        )

    free = [(None, None)] * (len(columns) * len(logits))
    start = np.append(1, np.zeros(len(free)))
    return unpacked(minimize(loss, start, jac=True, method="L-BFGS-B", bounds=[FACTORS, *free]).x)


def cross_entropy(logits: Array, wanted: Array, weights: Array) -> tuple[Array, float]:
    """Return the probabilities and the weighted loss. The arrays are (classes, entries)."""
    logits = logits - logits.max(axis=0)
    odds = np.exp(logits)
    totals = odds.sum(axis=0)
    return odds / totals, float(weights @ (np.log(totals) - (wanted * logits).sum(axis=0)))


def corrected(design: RepairDesign, original: Array) -> Array:
    """Return the original's probabilities for each entry, less what each concept's value adds.

    This needs the values to be known, so it is no remedy. It shows what a remedy could keep.
    """
    mixture, outputs = design.mixture, _with_values(design, original)
    logits = np.empty((len(mixture), original.shape[1]))
    for fold in np.unique(folds := design.folds[mixture.origins]):
        held = folds == fold
        logits[held] = calibration(outputs[~held], mixture.take(~held)).applied(outputs[held])
    return softmax(logits, axis=1)


def taught(design: RepairDesign, original: Array) -> Array:
    """Return corrected probabilities to train on. All versions of an example get their mean.

    They pass on what the original learned from its own examples, which are usually far more.
    """
    mixture, outputs = design.mixture, _with_values(design, original)
    logits = pd.DataFrame(calibration(outputs, mixture).applied(outputs))
    return softmax(logits.groupby(mixture.origins).transform("mean").to_numpy(), axis=1)


def _with_values(design: RepairDesign, original: Array) -> Array:
    return np.column_stack([log_of(design.probabilities(original)), _values(design.mixture)])


def _values(mixture: Mixture) -> Array:
    """Whether each entry has each value of each concept."""
    return np.hstack([levels[:, None] == np.unique(levels) for levels in mixture.levels.T])

"""How good a model's probabilities are on a mixture: Brier score, AUC and each class's recall."""

from typing import NamedTuple

import numpy as np

from carscope.outputs.kinds import OutputKind
from carscope.repairing.mixture import Mixture
from carscope.stats import sampling_error
from carscope.util.arrays import Array


class Measure(NamedTuple):
    value: float
    influence: Array  # each entry's part in its sampling error

    def less(self, other: "Measure") -> "Measure":
        return Measure(self.value - other.value, self.influence - other.influence)

    def half(self, groups: Array, level: float) -> float:
        """Half the width of its interval."""
        return float(sampling_error.of_mean(self.influence * len(groups), groups).half(level))


def mean_of(values: Array, weights: Array) -> Measure:
    weights = weights / weights.sum()
    return Measure(float(weights @ values), weights * (values - weights @ values))


def squared_errors(probabilities: Array, classes: Array) -> Array:
    """Each example's Brier score, halved so that with two classes it is the usual one."""
    return ((probabilities - np.eye(probabilities.shape[1])[classes]) ** 2).sum(axis=1) / 2


def brier(probabilities: Array, mixture: Mixture) -> Measure:
    return mean_of(squared_errors(probabilities, mixture.classes), mixture.weights)


def decisions(probabilities: Array, kind: OutputKind) -> Array:
    """Each example's predicted class."""
    return kind.predictions(np.log(probabilities.clip(min=1e-300))).argmax(axis=1)


def recall(predicted: Array, mixture: Mixture, label: int) -> Measure:
    return mean_of((predicted == label) * 1.0, mixture.weights * (mixture.classes == label))


def auc(probabilities: Array, mixture: Mixture) -> Measure:
    """The mean AUC of each class against the rest. The influences are DeLong's."""
    labels, value, influence = np.unique(mixture.classes), 0.0, np.zeros(len(mixture))
    for label in labels:
        ranks = np.unique(probabilities[:, label], return_inverse=True)[1]
        members, others = (mixture.weights * ((mixture.classes == label) == s) for s in (1, 0))
        above = mean_of(_share_below(ranks, others), members)
        value += above.value
        influence += above.influence - mean_of(_share_below(ranks, members), others).influence
    return Measure(value / len(labels), influence / len(labels))


def _share_below(ranks: Array, weights: Array) -> Array:
    """The share of the weight that is below each rank. A tie counts as half."""
    at_rank = np.bincount(ranks, weights) / weights.sum()
    return (at_rank.cumsum() - at_rank / 2)[ranks]

"""The sampling error of a weighted sum, when whole groups of examples were sampled.

The variance is the cluster-robust one with the small-sample correction of Bell and McCaffrey
(2002). It sees a large group's own effect through one residual, which may be small by chance. So it
is never taken to be less than what the differences between all the groups imply.
"""

from typing import NamedTuple

import numpy as np
from scipy.stats import t as student

from carscope.util.arrays import Array

MOST_LEVERAGE = 0.99


class SamplingError(NamedTuple):
    variance: Array  # infinite with a single group
    freedom: float  # few, if a few groups have most of the weight

    def half(self, level: float) -> Array:
        """Return half the width of an interval that misses with probability ``level``."""
        return student.isf(level / 2, self.freedom) * np.sqrt(self.variance)


def of_mean(values: Array, groups: Array) -> SamplingError:
    """Estimate the sampling error of the mean down the first axis."""
    weights = np.full(len(values), 1 / len(values))
    return of_sum((values - values.mean(axis=0)) / len(values), weights, groups)


def of_sum(
    influence: Array, weights: Array, groups: Array, leverage: Array | None = None, means: int = 1
) -> SamplingError:
    """Estimate the sampling error of a weighted sum.

    ``influence`` is each example's weight times its residual, with any number of columns.
    ``leverage`` is how far each group, in sorted order, pulls the fit towards itself. By default
    that is its share of the weight. ``means`` is how many means the sum compares.
    """
    codes = np.unique(groups, return_inverse=True)[1]
    shape, influence = influence.shape[1:], influence.reshape(len(codes), -1)
    sizes, squares = np.bincount(codes, abs(weights)), np.bincount(codes, weights**2)
    if np.count_nonzero(sizes) <= means:
        return SamplingError(np.full(shape, np.inf), 1.0)
    totals = group_totals(influence, codes)
    leverage = sizes / sizes.sum() if leverage is None else leverage
    variance = (1 / (1 - leverage.clip(max=MOST_LEVERAGE))) @ totals**2
    if len(sizes) < len(codes):
        variance = np.maximum(variance, _random_effects(influence, abs(weights), codes))
    freedom = squares.sum() ** 2 / (squares**2).sum() - means
    return SamplingError(variance.reshape(shape), max(float(freedom), 1.0))


def group_totals(values: Array, codes: Array) -> Array:
    totals = np.zeros((codes.max() + 1, *values.shape[1:]))
    np.add.at(totals, codes, values)
    return totals


def _random_effects(influence: Array, weights: Array, codes: Array) -> Array:
    """The variance if every group, whatever its size, draws its effect from one distribution."""
    counted = weights > 0
    influence, weights = influence[counted], weights[counted]
    codes = np.unique(codes[counted], return_inverse=True)[1]
    sizes, squares = np.bincount(codes, weights), np.bincount(codes, weights**2)
    effects, noisiness = group_totals(influence, codes) / sizes[:, None], squares / sizes**2
    deviations = influence - weights[:, None] * effects[codes]
    room = squares * (1 + noisiness) - 2 * np.bincount(codes, weights**3) / sizes
    within = (deviations**2).sum(axis=0) / max(room.sum(), 1e-9 * squares.sum())
    # Groups with next to no weight have effects that are mostly noise.
    say = np.minimum(sizes, np.median(sizes))
    say /= say.sum()
    scatter = say @ (effects - say @ effects) ** 2 - within * ((say * (1 - say)) @ noisiness)
    between = scatter / max(1 - say @ say, 1e-9)
    return between * (sizes @ sizes) + within * squares.sum()

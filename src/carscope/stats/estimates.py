"""Standard errors, intervals and correlations."""

import numpy as np
from numpy.typing import ArrayLike
from scipy.stats import false_discovery_control
from scipy.stats import t as student

from carscope.util.arrays import Array


def standard_error(values: Array, groups: Array) -> Array:
    """Of the mean down the first axis, with whole groups as the units that were sampled."""
    codes = np.unique(groups, return_inverse=True)[1]
    count = codes.max() + 1
    totals = np.zeros((count, *values.shape[1:]))
    np.add.at(totals, codes, values - values.mean(axis=0))
    return np.sqrt((totals**2).sum(axis=0) * count / max(count - 1, 1)) / len(values)


def share_interval(correct: Array, groups: Array, level: float = 0.95) -> tuple[float, float]:
    """Wilson's interval for a share, for as many independent examples as the groups are worth."""
    share, count = float(correct.mean()), len(np.unique(groups))
    variance = float(standard_error(correct, groups)) ** 2
    # With no errors, nothing shows how alike a group's examples are: count each group once.
    worth = np.clip(share * (1 - share) / variance, count, len(correct)) if variance else count
    spread = student.ppf((1 + level) / 2, max(count - 1, 1)) ** 2 / worth
    centre = (share + spread / 2) / (1 + spread)
    half = np.sqrt(spread * share * (1 - share) + spread**2 / 4) / (1 + spread)
    return max(0.0, min(share, centre - half)), min(1.0, max(share, centre + half))


def pearson(a: ArrayLike, b: ArrayLike) -> float:
    """One r over all values. NaN if either side is constant."""
    first, second = np.ravel(a), np.ravel(b)
    if not (len(first) and np.ptp(first) and np.ptp(second)):
        return np.nan
    # np.corrcoef takes several times as long, and this may run for every example's map.
    first, second = (own - own.mean(dtype=np.float64) for own in (first, second))
    return float(np.clip(first @ second / np.sqrt(first @ first) / np.sqrt(second @ second), -1, 1))


def q_values_of(p_values: Array, families: ArrayLike) -> Array:
    """Benjamini-Hochberg q-values that hold over all the tests, and within each family of them.

    Without the second, a concept with no effect would pass more easily beside others with one.
    """
    q_values = false_discovery_control(p_values)
    for own in (np.asarray(families) == name for name in np.unique(families)):
        q_values[own] = np.maximum(q_values[own], false_discovery_control(p_values[own]))
    return q_values

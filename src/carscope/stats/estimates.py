"""Shares, correlations and corrections for many tests."""

import numpy as np
from numpy.typing import ArrayLike
from scipy.stats import false_discovery_control
from scipy.stats import t as student

from carscope.stats import sampling_error
from carscope.util.arrays import Array


def share_interval(correct: Array, groups: Array, level: float = 0.95) -> tuple[float, float]:
    """Wilson's interval for a share, for as many independent examples as the groups are worth."""
    share, (worth, freedom) = float(correct.mean()), _worth(correct, groups)
    spread = student.ppf((1 + level) / 2, freedom) ** 2 / worth
    centre = (share + spread / 2) / (1 + spread)
    half = np.sqrt(spread * share * (1 - share) + spread**2 / 4) / (1 + spread)
    return max(0.0, min(share, centre - half)), min(1.0, max(share, centre + half))


def p_share_above(flags: Array, groups: Array, share: float) -> float:
    """Test, in the way of ``share_interval``, whether the true share is above ``share``."""
    if share >= 1:
        return 1.0
    worth, freedom = _worth(flags, groups)
    return float(student.sf((flags.mean() - share) / np.sqrt(share * (1 - share) / worth), freedom))


def _worth(flags: Array, groups: Array) -> tuple[float, float]:
    """Return the effective sample size and the degrees of freedom."""
    share, count = float(flags.mean()), len(np.unique(groups))
    variance, freedom = sampling_error.of_mean(flags * 1.0, groups)
    if not variance:  # nothing shows how alike a group's examples are, so each group counts once
        return count, max(count - 1, 1)
    return float(np.clip(share * (1 - share) / variance, 1, len(flags))), freedom


def pearson(a: ArrayLike, b: ArrayLike) -> float:
    """One r over all values. NaN if either side is constant."""
    first, second = np.ravel(a), np.ravel(b)
    if not (len(first) and np.ptp(first) and np.ptp(second)):
        return np.nan
    # np.corrcoef takes several times as long, and this may run for every example's map.
    first, second = (side - side.mean(dtype=np.float64) for side in (first, second))
    return float(np.clip(first @ second / np.sqrt(first @ first) / np.sqrt(second @ second), -1, 1))


def q_values_of(p_values: Array, families: ArrayLike) -> Array:
    """Benjamini-Hochberg q-values that hold over all the tests, and within each family of them.

    Without the second, a concept with no effect would pass more easily beside others with one.
    """
    q_values = false_discovery_control(p_values)
    for family in (np.asarray(families) == name for name in np.unique(families)):
        q_values[family] = np.maximum(q_values[family], false_discovery_control(p_values[family]))
    return q_values

"""An effect on each class, with its interval and test."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.stats import norm
from scipy.stats import t as student

from carscope.stats.estimates import standard_error
from carscope.util.arrays import Array


@dataclass(frozen=True)
class Estimate:
    """Each field has one value for every class."""

    effect: Array
    low: Array
    high: Array
    p_value: Array

    @classmethod
    def of(cls, effect: Array, variance: Array, freedom: float, level: float) -> "Estimate":
        error, freedom = np.sqrt(variance) + 1e-300, max(freedom, 1)
        half = student.ppf(1 - level / 2, freedom) * error
        return cls(
            effect, effect - half, effect + half, 2 * student.sf(abs(effect) / error, freedom)
        )

    @classmethod
    def of_mean(cls, values: Array, groups: Array, level: float, more: Any = 0) -> "Estimate":
        """Down the first axis, with whole groups as units. ``more`` is added to its variance."""
        variance = standard_error(values, groups) ** 2 + more
        return cls.of(values.mean(axis=0), variance, len(np.unique(groups)) - 1, level)

    @classmethod
    def within(cls, effect: Array, half: Array, level: float) -> "Estimate":
        """From the half width of its interval."""
        return cls.of(effect, (half / norm.isf(level / 2)) ** 2, np.inf, level)

    @property
    def half(self) -> Array:
        return np.maximum(self.high - self.effect, self.effect - self.low)

    @property
    def least(self) -> Array:
        """The smallest size of effect that the interval holds."""
        return np.maximum(np.maximum(self.low, -self.high), 0)

    @property
    def most(self) -> Array:
        return np.maximum(self.high, -self.low)

    def within_one(self) -> "Estimate":
        """For probabilities, which cannot change by more."""
        return Estimate(self.effect, self.low.clip(-1, 1), self.high.clip(-1, 1), self.p_value)

    def spanning(self, other: "Estimate") -> "Estimate":
        """The same effect, with an interval and a test that hold if either estimate is right."""
        agree = np.sign(self.effect) == np.sign(other.effect)
        p_value = np.where(agree, np.maximum(self.p_value, other.p_value), 1)
        low, high = np.minimum(self.low, other.low), np.maximum(self.high, other.high)
        return Estimate(self.effect, low, high, p_value)


def unseen_variance(spread: Array, weight: float) -> Array:
    """The variance that two more examples would add, each off by the outputs' ``spread``.

    A confident model's changes are rare and large, so a sample may hold none. This keeps the
    interval as wide as the rule of three asks.
    """
    return 2 * (spread * weight) ** 2

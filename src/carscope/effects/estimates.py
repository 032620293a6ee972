"""An effect on each class, with its interval and test."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.stats import norm
from scipy.stats import t as student

from carscope.stats import sampling_error
from carscope.util.arrays import Array


@dataclass(frozen=True)
class Estimate:
    """Each field has one value for every class."""

    effect: Array
    low: Array
    high: Array
    p_value: Array
    error: Any = np.nan  # the standard error, unless the interval was put together from others
    freedom: float = np.inf

    @classmethod
    def of(cls, effect: Array, variance: Array, freedom: float, level: float) -> "Estimate":
        error, freedom = np.sqrt(variance) + 1e-300, max(freedom, 1)
        half = student.ppf(1 - level / 2, freedom) * error
        p_value = 2 * student.sf(abs(effect) / error, freedom)
        return cls(effect, effect - half, effect + half, p_value, error, freedom)

    @classmethod
    def of_mean(cls, values: Array, groups: Array, level: float, more: Any = 0) -> "Estimate":
        """Down the first axis, with whole groups as units. ``more`` is added to its variance."""
        variance, freedom = sampling_error.of_mean(values, groups)
        return cls.of(values.mean(axis=0), variance + more, freedom, level)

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

    def of_class(self, label: int) -> "Estimate":
        fields = ("effect", "low", "high", "p_value", "error")
        return replace(self, **{name: getattr(self, name)[[label]] for name in fields})

    def p_beyond(self, bounds: Array) -> Array:
        """The one-sided test that each effect's size is past its bound."""
        return student.sf((abs(self.effect) - bounds) / self.error, self.freedom)

    def within_one(self) -> "Estimate":
        """For probabilities, which cannot change by more."""
        return replace(self, low=self.low.clip(-1, 1), high=self.high.clip(-1, 1))

    def spanning(self, other: "Estimate") -> "Estimate":
        """The same effect, with an interval and a test that hold if either estimate is right."""
        agree = np.sign(self.effect) == np.sign(other.effect)
        p_value = np.where(agree, np.maximum(self.p_value, other.p_value), 1)
        low, high = np.minimum(self.low, other.low), np.maximum(self.high, other.high)
        return Estimate(self.effect, low, high, p_value, freedom=min(self.freedom, other.freedom))


def unseen_variance(jump: Array, weight: float) -> Array:
    """The variance that two more examples would add, each off by ``jump``.

    A confident model's changes are rare and large, so a sample may hold none. This keeps the
    interval as wide as the rule of three asks.
    """
    return 2 * (jump * weight) ** 2

"""Comparing examples with a concept and without it, adjusted for what else differs between them.

The estimate is doubly robust (augmented inverse-probability weighting) for the examples that lack
the concept. With one factor it is plain stratification. It is linear in the outputs, so one set of
weights serves every class, and the checks on the inputs too.
"""

from collections.abc import Sequence

import numpy as np
from scipy.linalg import orth
from sklearn.linear_model import LogisticRegression

from carscope.usage.estimates import Estimate, unseen_variance
from carscope.util.arrays import Array

SEPARABLE = 0.1  # of the concept's variance must be left after adjusting
FEWEST = 10  # comparable examples a side
CELL_PENALTY = 2.0  # a combination of factors is shrunk towards their sum, as by two examples


class Adjustment:
    """``factors`` are codes by example, such as its class. ``numbers`` has quantities."""

    def __init__(
        self, has_concept: Array, groups: Array, factors: Sequence[Array], numbers: Array
    ) -> None:
        self._has, self._groups = has_concept, groups
        self._main = np.column_stack([np.ones(len(groups)), numbers, *map(indicators, factors)])
        # An example can be compared only if some like it have the concept.
        self.targets = ~has_concept & comparable(has_concept, factors)
        enough = min(self.targets.sum(), has_concept.sum()) >= (FEWEST if factors else 1)
        self.separable = bool(enough and left_over(has_concept, self._main) >= SEPARABLE)
        self.coverage = self.targets.sum() / max((~has_concept).sum(), 1)
        if not self.separable:
            return
        cells = self._main[:, :0]
        if len(factors) > 1:
            cells = indicators(
                np.unique(np.column_stack(factors), axis=0, return_inverse=True)[1].ravel()
            )
        self._design = np.column_stack([self._main, cells])
        present = self._design[has_concept]
        penalty = np.repeat([0, CELL_PENALTY], [self._main.shape[1], cells.shape[1]])
        self._fit = np.linalg.pinv(present.T @ present + np.diag(penalty), 1e-10, True) @ present.T
        self._leverage = np.einsum("ij,ji->i", present, self._fit).clip(max=0.9)

        used = has_concept | self.targets
        propensity = LogisticRegression(C=10, max_iter=1000).fit(
            self._main[used], ~has_concept[used]
        )
        odds = np.exp(propensity.decision_function(self._main[has_concept]))
        odds /= odds.sum()
        imbalance = self._design[self.targets].mean(axis=0) - odds @ present
        self.weights = -(self.targets / self.targets.sum())
        self.weights[has_concept] = odds + imbalance @ self._fit

    def estimate(self, values: Array, level: float, spread: Array | None = None) -> Estimate:
        """The concept's effect on each column of ``values``, with an interval by group."""
        variance, freedom = self.variance(values)
        if spread is not None:
            variance = variance + unseen_variance(spread, abs(self.weights).max())
        return Estimate.of(self.weights @ values, variance, freedom, level)

    def variance(self, values: Array) -> tuple[Array, float]:
        """With its degrees of freedom, which are few if a few groups have most of the weight."""
        has, targets = self._has, self.targets
        expected = self._design @ (self._fit @ values[has])  # with the concept
        influence = self.weights[:, None] * (values - expected)
        influence[has] /= np.sqrt(1 - self._leverage)[:, None]
        influence[targets] -= influence[targets].mean(axis=0)
        codes = np.unique(self._groups, return_inverse=True)[1]
        totals = np.zeros((codes.max() + 1, values.shape[1]))
        np.add.at(totals, codes, influence)
        shares = np.bincount(codes, self.weights**2)
        groups = shares.sum() ** 2 / (shares**2).sum()
        freedom = max(groups - 2, 1)
        return (totals**2).sum(axis=0) * groups / freedom, freedom

    def robustness(self, values: Array) -> Array:
        """Cinelli and Hazlett's robustness value (2020), for each column of ``values``.

        A confounder must explain this share of what is left of both the concept and the column, to
        account for the whole effect.
        """
        concept, rest = (residuals(v, self._main) for v in (self._has.astype(float), values))
        explained = (concept @ rest) ** 2 / (concept @ concept)
        f_squared = explained / np.maximum(
            (rest**2).sum(axis=0) - explained, 1e-9 * explained + 1e-300
        )
        return (np.sqrt(f_squared**2 + 4 * f_squared) - f_squared) / 2


def comparable(has_concept: Array, factors: Sequence[Array]) -> Array:
    """Whether, for every factor, at least two examples with the concept share each one's value."""
    found = np.ones(len(has_concept), dtype=bool)
    for codes in factors:
        found &= np.bincount(codes, has_concept)[codes] >= 2
    return found


def left_over(has_concept: Array, design: Array) -> float:
    """The share of the concept's variance that ``design`` does not explain."""
    rest, freedom = (
        residuals(has_concept.astype(float), design),
        len(design) - np.linalg.matrix_rank(design),
    )
    return float(rest @ rest / max(freedom, 1) / has_concept.var(ddof=1))


def residuals(values: Array, design: Array) -> Array:
    basis = orth(design).astype(values.dtype)
    return values - basis @ (basis.T @ values)


def indicators(codes: Array) -> Array:
    return (codes[:, None] == np.unique(codes)).astype(np.float64)

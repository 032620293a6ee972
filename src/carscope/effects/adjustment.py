"""Comparing examples with a concept and without it, adjusted for what else differs between them.

The estimate is doubly robust (augmented inverse-probability weighting) for the examples that lack
the concept. With one factor it is plain stratification. It is linear in the outputs, so one set of
weights serves every class, and the checks on the inputs too.
"""

from collections.abc import Sequence

import numpy as np
from scipy.linalg import orth
from sklearn.linear_model import LogisticRegression

from carscope.effects.estimates import Estimate, unseen_variance
from carscope.stats import sampling_error
from carscope.util.arrays import Array

SEPARABLE = 0.1  # of the concept's variance must be left after adjusting
FEWEST = 10  # comparable examples a side
# Ridge penalties, in examples, so they fade as the audit grows. The first is on a combination of
# factors beyond their sum, and the second on how the effect varies with other concepts.
COMBINED, VARYING = 1.0, 50.0
PROPENSITY_C = 0.03  # strong, as a few extreme weights cost more than they correct


class Adjustment:
    """``labels`` and ``others`` are factors: a code for each example. ``numbers`` has columns."""

    def __init__(
        self,
        has_concept: Array,
        groups: Array,
        labels: Sequence[Array],
        numbers: Array,
        others: Sequence[Array],
    ) -> None:
        self.has_concept, self.groups, factors = has_concept, groups, [*labels, *others]
        by_label = np.column_stack([np.ones(len(groups)), numbers, *map(indicators, labels)])
        self.label_columns = by_label[:, 1:]
        self.main_terms = np.column_stack([by_label, *map(indicators, others)])
        # An example can be compared only if some of its class have the concept.
        self.targets = ~has_concept & comparable(has_concept, labels)
        enough = min(self.targets.sum(), has_concept.sum()) >= (FEWEST if factors else 1)
        self.separable = bool(enough and left_over(has_concept, self.main_terms) >= SEPARABLE)
        self.coverage = self.targets.sum() / max((~has_concept).sum(), 1)
        if not self.separable:
            return
        cells = by_label[:, :0]
        if others:
            cells = indicators(np.unique(factors, axis=1, return_inverse=True)[1].ravel())
        cells = cells[:, cells.sum(axis=0) > 2]
        terms = np.column_stack([self.main_terms, cells])
        self._design = np.column_stack([terms, terms * has_concept[:, None]])
        self._with_it = np.tile(terms[self.targets], 2)
        sizes = (
            self.main_terms.shape[1],
            cells.shape[1],
            by_label.shape[1],
            terms.shape[1] - by_label.shape[1],
        )
        penalty = np.diag(np.repeat([0, COMBINED, 0, VARYING], sizes))
        inverse = np.linalg.pinv(self._design.T @ self._design + penalty, 1e-10, True)
        self._fit = inverse @ self._design.T

        used = has_concept | self.targets
        propensity = LogisticRegression(C=PROPENSITY_C, max_iter=1000).fit(
            self.main_terms[used], ~has_concept[used]
        )
        odds = np.exp(propensity.decision_function(self.main_terms)) * has_concept
        odds /= odds.sum()
        imbalance = self._with_it.mean(axis=0) - odds @ self._design
        self.weights = odds - self.targets / self.targets.sum() + imbalance @ self._fit
        codes = np.unique(groups, return_inverse=True)[1]
        pulls = sampling_error.group_totals(self.weights[:, None] * self._design, codes)
        squares = np.bincount(codes, self.weights**2) + 1e-300
        self._leverage = (((pulls @ inverse) * pulls).sum(axis=1) / squares).clip(0, 0.9)

    def estimate(self, values: Array, level: float, jump: Array | None = None) -> Estimate:
        """The concept's effect on each column of ``values``, with an interval by group."""
        variance, freedom = self.variance(values)
        if jump is not None:
            typical = (self.weights**2).sum() / abs(self.weights).sum()
            variance = variance + unseen_variance(jump, typical)
        return Estimate.of(self.weights @ values, variance, freedom, level)

    def variance(self, values: Array) -> sampling_error.SamplingError:
        slopes = self._fit @ values
        errors = values - self._design @ slopes
        effects = (self._with_it - self._design[self.targets]) @ slopes
        influence = self.weights[:, None] * errors
        influence[self.targets] += (effects - effects.mean(axis=0)) / len(effects)
        return sampling_error.of_sum(influence, self.weights, self.groups, self._leverage, means=2)

    def robustness(self, values: Array) -> Array:
        """Cinelli and Hazlett's robustness value (2020), for each column of ``values``.

        A confounder must explain this share of what is left of both the concept and the column, to
        account for the whole effect.
        """
        concept, rest = (
            residuals(v, self.main_terms) for v in (self.has_concept.astype(float), values)
        )
        explained = (concept @ rest) ** 2 / (concept @ concept)
        f_squared = explained / np.maximum(
            (rest**2).sum(axis=0) - explained, 1e-9 * explained + 1e-300
        )
        return (np.sqrt(f_squared**2 + 4 * f_squared) - f_squared) / 2


def comparable(has_concept: Array, factors: Sequence[Array]) -> Array:
    """Whether, for every factor, at least two examples with the concept share each one's value."""
    has_peers = np.ones(len(has_concept), dtype=bool)
    for codes in factors:
        has_peers &= np.bincount(codes, has_concept)[codes] >= 2
    return has_peers


def left_over(has_concept: Array, design: Array) -> float:
    """The share of the concept's variance that ``design`` does not explain."""
    rest = residuals(has_concept.astype(float), design)
    freedom = len(design) - np.linalg.matrix_rank(design)
    return float(rest @ rest / max(freedom, 1) / has_concept.var(ddof=1))


def residuals(values: Array, design: Array) -> Array:
    basis = orth(design).astype(values.dtype)
    return values - basis @ (basis.T @ values)


def indicators(codes: Array) -> Array:
    return (codes[:, None] == np.unique(codes)).astype(np.float64)

"""The concept activation region: a kernel support vector classifier, and its density."""

from collections.abc import Callable
from numbers import Real
from typing import Any, Self

import numpy as np

from carscope.errors import InputError, require_count, unknown
from carscope.probes.fast import single_precision
from carscope.probes.fast.gram import Gram, Products, submatrix
from carscope.probes.fast.solvers import fit_svc, solve_svc
from carscope.probes.kernels import FORMULAS, RADIAL, Kernel
from carscope.probes.linear import side_weights
from carscope.probes.probe import FoldPredictor, Probe, in_blocks, require_positive
from carscope.util.arrays import Array

GAMMA_RULES = ("scale", "median")


class CAR(Probe):
    """Concept activation region (Crabbé and van der Schaar, 2022).

    The region is where a support vector classifier finds the concept, so it may cover several
    separate clusters. Results are those of ``sklearn.svm.SVC`` with the same settings.

    Parameters
    ----------
    kernel : "rbf", "linear", "poly", "sigmoid" or "matern"
        Matern has smoothness 3/2 and length scale ``(2 * gamma) ** -0.5``.
    gamma : "scale", "median" or a positive number
        "scale" is scikit-learn's ``1 / (features * X.var())``, which changes if the layer is
        rotated or shifted. "median" is one over the median squared distance, which does not.
    C, degree, coef0
        As in ``SVC``.

    Attributes
    ----------
    examples_, has_concept_ : the fitted activations and their sides, which the density needs.
    support_, dual_coef_, intercept_ : as in ``SVC``.
    gamma_, density_gamma_ : the widths of the region and of the density. They are equal until
        ``tune_density`` is called.

    Examples
    --------
    >>> import carscope
    >>> X, y = [[0], [1], [2], [3], [4], [5]], [1, 1, 0, 0, 1, 1]  # in two clusters
    >>> carscope.CAR(C=10).fit(X, y).predict([[0.5], [2.5], [4.5]])
    array([1, 0, 1])
    """

    gamma_: float
    density_gamma_: float
    _most_iterations = -1

    def __init__(
        self,
        kernel: str = "rbf",
        *,
        C: float = 1.0,
        gamma: float | str = "scale",
        degree: int = 3,
        coef0: float = 0.0,
    ) -> None:
        self.kernel = kernel
        self.C = C
        self.gamma = gamma
        self.degree = degree
        self.coef0 = coef0

    def density(self, X: Any) -> Any:
        """The concept density: mean kernel value to the positives, less that to the negatives.

        It is above zero near positives, below near negatives, and near zero far from both. It is
        not a probability. An array gives an array; a tensor gives a differentiable tensor.
        """
        if hasattr(X, "requires_grad"):
            return self._density_on(X.device)(X)
        activations = self._check_activations(X)
        kernel, weights = self._kernel(self.density_gamma_), side_weights(self.has_concept_)
        return in_blocks(lambda rows: _expand(kernel, rows, self.examples_, weights), activations)

    def tune_density(self, n_trials: int = 40, *, random_state: int = 0) -> Self:
        """Choose ``density_gamma_`` with Optuna, by leave-one-out accuracy on the fitted examples.

        The region and its predictions do not change. ``density_trials_`` lists the trials.
        """
        from carscope.probes.density_width import tune_width

        self._check_fitted()
        require_count("n_trials", n_trials)
        if self.kernel not in RADIAL:
            raise InputError(
                f"The {self.kernel} kernel has no width to tune. Use its density as it is, or fit "
                "with kernel='rbf' or kernel='matern'."
            )
        self.density_trials_ = tune_width(
            Products(self.examples_, self.examples_).squared_distances,
            self.has_concept_,
            self._kernel(self.gamma_),
            n_trials=n_trials,
            seed=random_state,
        )
        self.density_gamma_ = float(self.density_trials_.query("chosen")["gamma"].item())
        return self

    def _density_on(self, device: Any) -> Callable[[Any], Any]:
        from carscope.probes.density import Density  # which imports torch

        self._check_fitted()
        kernel, weights = self._kernel(self.density_gamma_), side_weights(self.has_concept_)
        return Density(kernel, self.examples_, weights, device)

    def _check_settings(self) -> None:
        if self.kernel not in FORMULAS:
            raise unknown("kernel", self.kernel, FORMULAS)
        if not isinstance(self.gamma, str):
            require_positive("gamma", self.gamma)
        elif self.gamma not in GAMMA_RULES:
            raise InputError(f"gamma must be 'scale', 'median' or a number, not {self.gamma!r}.")
        require_positive("C", self.C)
        require_count("degree", self.degree)
        if not isinstance(self.coef0, Real) or not np.isfinite(self.coef0):
            raise InputError(f"coef0 must be a finite number, not {self.coef0!r}.")

    def _kernel(self, gamma: float) -> Kernel:
        return Kernel(self.kernel, gamma, self.degree, self.coef0)

    def _gamma(self, gram: Gram, rows: Array) -> float:
        if self.gamma == "scale":
            spread = gram.examples.shape[1] * gram.variance(rows)
        elif self.gamma == "median":
            distances = submatrix(gram.products.squared_distances, rows, rows)
            spread = float(np.median(distances[np.triu_indices(len(rows), k=1)]))
        else:
            return float(self.gamma)
        return 1 / spread if spread > 0 else 1.0

    def _kernel_matrix(self, gram: Gram, rows: Array) -> tuple[Kernel, Array]:
        kernel = self._kernel(self._gamma(gram, rows))
        return kernel, kernel(submatrix(kernel.argument(gram.products), rows, rows))

    def _fit(self, gram: Gram, has_concept: Array) -> None:
        kernel, matrix = self._kernel_matrix(gram, np.arange(len(has_concept)))
        support, weights, intercept = fit_svc(matrix, has_concept, self.C, self._most_iterations)
        self.examples_: Any = gram.examples if gram.is_wide else np.array(gram.examples)
        self.has_concept_ = has_concept.astype(bool)
        self.support_, self.dual_coef_ = support, weights[None]
        self.intercept_ = np.array([intercept])
        self.gamma_ = self.density_gamma_ = kernel.gamma
        self.__dict__.pop("density_trials_", None)

    def _decide(self, activations: Array) -> Array:
        kernel, support = self._kernel(self.gamma_), self.examples_[self.support_]
        return _expand(kernel, activations, support, self.dual_coef_[0]) + self.intercept_[0]

    def predict(self, X: Any) -> Array:
        """``classes_[1]`` for activations inside the region, ``classes_[0]`` for the rest."""
        activations = self._check_activations(X)
        values = np.full(len(activations), np.nan)
        if self.kernel == "rbf" and single_precision.suits(activations, self.examples_):
            region = self.examples_[self.support_], self.dual_coef_[0], self.intercept_[0]
            values = single_precision.screened(activations, *region, self.gamma_)
        if len(unsure := np.flatnonzero(np.isnan(values))):
            rest = activations if len(unsure) == len(values) else activations[unsure]
            values[unsure] = in_blocks(self._decide, rest)
        return self.classes_[_inside(values).astype(int)]

    def _fold_predictor(self, gram: Gram) -> FoldPredictor:
        argument = self._kernel(1.0).argument(gram.products)

        def predict(train: Array, has_concept: Array, test: Array) -> Array:
            kernel, matrix = self._kernel_matrix(gram, train)
            # Other kernels may overflow or stall, which only SVC reports.
            if kernel.radial and self._most_iterations < 0:
                support, weights, bias = solve_svc(matrix, has_concept, self.C)
            else:
                support, weights, bias = fit_svc(matrix, has_concept, self.C, self._most_iterations)
            return _inside(kernel(submatrix(argument, test, train[support])) @ weights + bias)

        return predict


class BoundedCAR(CAR):
    """A CAR whose solver gives up in the end, for searched settings that may never converge."""

    _most_iterations = 100_000


def _inside(decision: Array) -> Array:
    # libsvm puts the boundary itself in the second class.
    return decision >= 0


def _expand(kernel: Kernel, activations: Array, examples: Array, weights: Array) -> Array:
    return kernel(kernel.argument(Products(activations, examples))) @ weights

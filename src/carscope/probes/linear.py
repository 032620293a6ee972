"""Probes that model a concept as one direction."""

from collections.abc import Sequence
from functools import partial
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.linear_model import SGDClassifier

from carscope.errors import require_count, unknown
from carscope.probes.fast.batched_sgd import decisions
from carscope.probes.fast.gram import Gram, Products
from carscope.probes.fast.solvers import solve_sgd
from carscope.probes.fast.stored_rows import Combination
from carscope.probes.probe import FoldPredictor, Probe, require_positive
from carscope.stats.folds import Fold
from carscope.util.arrays import Array

LOSSES = ("hinge", "log_loss", "modified_huber", "squared_hinge")
TOGETHER = 40  # the fewest fits that are faster in lockstep


class LinearProbe(Probe):
    """A hyperplane. ``coef_`` (1, features) points towards the concept."""

    coef_: Any  # an array, or within a run a Combination
    intercept_: Array

    def _decide(self, activations: Array) -> Array:
        if isinstance(self.coef_, Combination):
            inner = Products(activations, self.coef_.examples).inner
            return inner @ self.coef_.weights + self.intercept_[0]
        return activations @ self.coef_[0] + self.intercept_[0]


class CAV(LinearProbe):
    """Concept activation vector (Kim et al., 2018): a linear classifier fitted by SGD.

    The settings are those of ``sklearn.linear_model.SGDClassifier``, and so is the result. The
    defaults are the paper's.

    Examples
    --------
    >>> import carscope
    >>> X, y = [[0], [1], [2], [3], [4], [5]], [0, 0, 0, 1, 1, 1]
    >>> carscope.CAV().fit(X, y).predict([[0], [5]])
    array([0, 1])
    """

    def __init__(
        self,
        *,
        alpha: float = 0.01,
        loss: str = "hinge",
        max_iter: int = 1000,
        tol: float = 1e-3,
        random_state: Any = 0,
    ) -> None:
        self.alpha = alpha
        self.loss = loss
        self.max_iter = max_iter
        self.tol = tol
        self.random_state = random_state

    def _check_settings(self) -> None:
        require_positive("alpha", self.alpha)
        require_positive("tol", self.tol)
        require_count("max_iter", self.max_iter)
        if self.loss not in LOSSES:
            raise unknown("loss", self.loss, LOSSES)

    def _solver(self) -> SGDClassifier:
        return SGDClassifier(
            alpha=self.alpha,
            loss=self.loss,
            max_iter=self.max_iter,
            tol=self.tol,
            random_state=self.random_state,
        )

    def _fit(self, gram: Gram, has_concept: Array) -> None:
        # One fit costs less than finding the examples' span, unless they do not fit in memory.
        examples = gram.coordinates if gram.is_wide else gram.examples
        solver = self._solver().fit(examples, has_concept)
        self.coef_, self.intercept_, self.n_iter_ = solver.coef_, solver.intercept_, solver.n_iter_
        if gram.is_wide:
            vectors, lengths = gram.span
            self.coef_ = Combination(vectors @ (solver.coef_[0] / lengths), gram.examples)

    def _fold_predictor(self, gram: Gram) -> FoldPredictor:
        coordinates, solver = gram.coordinates, self._solver()

        def predict(train: Array, has_concept: Array, test: Array) -> Array:
            weights, intercept = solve_sgd(solver, coordinates[train], has_concept)
            return coordinates[test] @ weights + intercept > 0

        return predict

    def _predict_folds(self, gram: Gram, folds: Sequence[Fold], each: Any = map) -> list[Array]:
        in_turn, guesses = partial(super()._predict_folds, gram), dict[int, Array]()
        count, width = gram.examples.shape
        suits = width > count and self.loss == "hinge" and isinstance(self.random_state, Integral)
        sizes = np.array([len(fold.train) for fold in folds])
        for size in np.unique(sizes) if suits else []:
            numbers: list[int] = np.flatnonzero(sizes == size).tolist()
            if len(numbers) < TOGETHER:
                continue
            values = decisions(self._solver(), gram.products.inner, [folds[n] for n in numbers])
            done = {n: v > 0 for n, v in zip(numbers, values, strict=True) if v is not None}
            # A later scikit-learn may take other steps, and its answer is the one that counts.
            if done and np.array_equal(done[first := min(done)], in_turn([folds[first]])[0]):
                guesses |= done
        rest = [number for number in range(len(folds)) if number not in guesses]
        guesses |= zip(rest, in_turn([folds[number] for number in rest], each), strict=True)
        return [guesses[number] for number in range(len(folds))]


class MeanDifference(LinearProbe):
    """The direction from the negatives' mean to the positives', with the boundary halfway.

    It predicts as ``sklearn.neighbors.NearestCentroid`` does, and has no settings.

    Examples
    --------
    >>> import carscope
    >>> X, y = [[0], [1], [2], [3], [4], [5]], [0, 0, 0, 1, 1, 1]
    >>> carscope.MeanDifference().fit(X, y).coef_
    array([[3.]])
    """

    def _fit(self, gram: Gram, has_concept: Array) -> None:
        if gram.is_wide:
            weights = side_weights(has_concept)
            self.coef_ = Combination(weights, gram.examples)
            self.intercept_ = -weights[None] @ gram.products.inner @ np.abs(weights) / 2
            return
        without, with_concept = (
            gram.examples[has_concept == side].mean(axis=0, dtype=np.float64) for side in (0, 1)
        )
        self.coef_ = (with_concept - without)[None]
        self.intercept_ = -self.coef_ @ (with_concept + without) / 2

    def _fold_predictor(self, gram: Gram) -> FoldPredictor:
        # Distances stand in for inner products: the squared norms that they add cancel below.
        similarity = -gram.products.squared_distances

        def predict(train: Array, has_concept: Array, test: Array) -> Array:
            weights = np.zeros(len(similarity))
            weights[train] = side_weights(has_concept)
            scores = similarity @ weights
            return scores[test] > scores @ np.abs(weights) / 2

        return predict

    def _predict_folds(self, gram: Gram, folds: Sequence[Fold], each: Any = map) -> list[Array]:
        return super()._predict_folds(gram, folds)  # each is too short to share among threads


def side_weights(has_concept: Array) -> Array:
    """Weights that turn a sum over examples into the positives' mean less the negatives'."""
    positives = np.count_nonzero(has_concept)
    return np.where(has_concept, 1 / positives, -1 / (len(has_concept) - positives))

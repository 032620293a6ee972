"""What every probe shares: input checks, and the two-class estimator interface."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from numbers import Real
from typing import Any, Self, TypeAlias

import numpy as np
from sklearn import config_context
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.exceptions import NotFittedError
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import validate_data

from carscope.errors import CarscopeError, InputError
from carscope.probes.fast.gram import Gram
from carscope.probes.fast.stored_rows import BLOCK_VALUES, StoredRows
from carscope.stats.folds import Fold
from carscope.util.arrays import Array, as_numpy

# (training rows, their 0/1 labels, test rows) -> whether each test row has the concept
FoldPredictor: TypeAlias = Callable[[Array, Array, Array], Array]


class UnfittedProbeError(CarscopeError, NotFittedError):
    """A probe was used before ``fit``."""


class Probe(ClassifierMixin, BaseEstimator):
    """A classifier of activations with and without a concept. ``classes_[1]`` has the concept."""

    def fit(self, X: Any, y: Any) -> Self:
        """Fit on activations ``X`` (examples, features), where ``y`` is 1 for the concept.

        Any two labels will do: the one that sorts last marks the concept.
        """
        examples, has_concept = self._check_training_data(X, y)
        self._fit(Gram(examples), has_concept)
        return self

    def decision_function(self, X: Any) -> Array:
        """One score an example, above zero on the concept's side of the boundary."""
        return in_blocks(self._decide, self._check_activations(X))

    def predict(self, X: Any) -> Array:
        """``classes_[1]`` for activations on the concept's side, ``classes_[0]`` for the rest."""
        inside = self.decision_function(X) > 0
        return self.classes_[inside.astype(int)]

    def _fit_gram(self, gram: Gram, has_concept: Array) -> Self:
        """``fit`` on checked examples whose inner products other probes share."""
        self._check_settings()
        self.classes_ = np.array([0, 1])
        self.n_features_in_ = gram.examples.shape[1]
        self._fit(gram, has_concept)
        return self

    def _check_settings(self) -> None: ...

    def _fit(self, gram: Gram, has_concept: Array) -> None:
        raise NotImplementedError

    def _decide(self, activations: Array) -> Array:
        raise NotImplementedError

    def _fold_predictor(self, gram: Gram) -> FoldPredictor:
        """A thread-safe function that fits on some rows of ``gram`` and predicts others."""
        raise NotImplementedError

    def _predict_folds(self, gram: Gram, folds: Sequence[Fold], each: Any = map) -> list[Array]:
        """Fit and predict each fold. ``each`` is ``map``, perhaps on threads."""
        predict = self._fold_predictor(gram)

        def unchecked(fold: Fold) -> Array:
            # The data were checked once. Doing so again would cost as much as each small fit.
            with config_context(assume_finite=True, skip_parameter_validation=True):
                return predict(*fold)

        return list(each(unchecked, folds))

    def _check_training_data(self, X: Any, y: Any) -> tuple[Array, Array]:
        self._check_settings()
        with _as_input_error():
            examples, labels = validate_data(
                self, _flattened(X), as_numpy(y), dtype=[np.float64, np.float32]
            )
            check_classification_targets(labels)
        classes, has_concept = np.unique(labels, return_inverse=True)
        if len(classes) != 2:
            raise InputError(
                "Only binary classification is supported. A probe needs examples with (1) and "
                f"without (0) one concept, but y has {len(classes)} class(es)."
            )
        self.classes_ = classes
        return examples, has_concept

    def _check_fitted(self) -> None:
        if not hasattr(self, "intercept_"):
            raise UnfittedProbeError(
                f"This {type(self).__name__} is not fitted yet. Call fit(activations, y) first."
            )

    def _check_activations(self, X: Any) -> Array:
        self._check_fitted()
        if isinstance(X, StoredRows):  # checked when they were stored
            return X  # type: ignore[return-value]
        with _as_input_error():
            return validate_data(self, _flattened(X), reset=False, dtype=[np.float64, np.float32])

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        return tags


def in_blocks(function: Callable[[Array], Array], activations: Array) -> Array:
    """Apply ``function`` a block of rows at a time, to bound its float64 temporaries."""
    rows = min(2048, max(256, BLOCK_VALUES // activations.shape[1]))
    if isinstance(activations, StoredRows):  # these bound themselves
        rows = 1024
    starts = range(0, len(activations), rows)
    return np.concatenate([function(activations[start : start + rows]) for start in starts])


def require_positive(name: str, value: object) -> None:
    if isinstance(value, bool) or not isinstance(value, Real) or not 0 < float(value) < np.inf:
        raise InputError(f"{name} must be a positive number, not {value!r}.")


def _flattened(X: Any) -> Any:
    X = as_numpy(X)
    return X.reshape(len(X), -1) if isinstance(X, np.ndarray) and X.ndim > 2 else X


@contextmanager
def _as_input_error() -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise InputError(str(error)) from None

"""The wrapper that a repair puts round an estimator that cannot ignore a column or word itself.

Saved models name this module, and serving them must not import PyTorch. ``Blind`` is the
wrapper, and ``blanked`` makes the examples that it shows to its estimator:

>>> from carscope.estimators import blanked
>>> blanked([[1, 7], [2, 9]], {1: 0}, ()).tolist()
[[1, 0], [2, 0]]
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.special import softmax
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.utils.metaestimators import available_if

from carscope.errors import InputError
from carscope.util.arrays import Array
from carscope.util.words import without_words

FLOOR = 1e-3  # stands for a probability of 0, which from a forest only means that no tree voted
Cells = Mapping[Any, Any]  # a value for each of some columns
Deleted = Sequence[tuple[Any, Sequence[str]]]  # words, after their column or None


def log_of(probabilities: Array) -> Array:
    return np.log(np.where(probabilities > 1e-30, probabilities, FLOOR))


def blanked(examples: Any, cells: Cells, deleted: Deleted) -> Any:
    """A copy of a table, an array or texts, with these cells in every row and these words gone."""
    if any(column is None for column, _ in deleted):
        words = [word for _, some in deleted for word in some]
        return [without_words(words, text) for text in examples]
    if hasattr(examples, "with_columns"):  # polars
        return type(examples)(blanked(examples.to_pandas(), cells, deleted)).cast(examples.schema)
    if not isinstance(examples, pd.DataFrame):
        if deleted or not all(isinstance(column, int) for column in cells):
            raise InputError("This model knows its columns by name. Pass it a DataFrame.")
        if sparse.issparse(examples):
            return _blanked_matrix(examples, cells)
        rows = np.array(examples)
        rows[:, [*cells]] = [*cells.values()]
        return rows
    table = examples.copy()
    for column, value in cells.items():
        dtype = table[column].dtype
        keeps_type = isinstance(dtype, pd.CategoricalDtype) and value in dtype.categories
        keeps_type |= dtype.kind == "M"  # a date is held as text, which skops can save
        table[column] = pd.Series(value, table.index, dtype if keeps_type else None)
    for column, some in deleted:
        table[column] = table[column].map(lambda text, w=some: without_words(w, text), "ignore")
    return table


def _blanked_matrix(matrix: Any, cells: Cells) -> Any:
    """Set a sparse matrix's cells. Other columns keep stored zeros, which some models read."""
    stored, filled = sparse.coo_array(matrix), np.tile([*cells.values()], (matrix.shape[0], 1))
    columns, new = np.array([*cells]) % matrix.shape[1], np.nonzero(filled)
    kept = ~np.isin(stored.col, columns)
    places = np.r_[stored.row[kept], new[0]], np.r_[stored.col[kept], columns[new[1]]]
    return sparse.csr_matrix((np.r_[stored.data[kept], filled[new]], places), matrix.shape)


class Blind(ClassifierMixin, BaseEstimator):
    """A fitted classifier that is never shown some columns' values, or some words.

    Parameters
    ----------
    estimator : the fitted classifier.
    settings : the cells that stand in for those columns. With several, it is run on each.
    shares : the weight of each setting in the mean of its log probabilities.
    deleted : the words to take out.
    calibration : a factor and a shift for that mean. None passes on one setting's outputs.
    refitted : another such classifier, and its share of that mean.

    Examples
    --------
    >>> from carscope.estimators import Blind
    >>> from sklearn.linear_model import LogisticRegression
    >>> model = LogisticRegression().fit([[0, 0], [1, 1]], [0, 1])
    >>> Blind(model, [{1: 0}]).predict([[0, 9], [2, -9]]).tolist()
    [0, 1]
    """

    def __init__(
        self,
        estimator: Any,
        settings: Sequence[Cells],
        shares: Sequence[float] = (1.0,),
        deleted: Deleted = (),
        calibration: tuple[float, Sequence[float]] | None = None,
        refitted: tuple[Any, float] | None = None,
    ) -> None:
        self.estimator, self.settings, self.shares = estimator, settings, shares
        self.deleted, self.calibration, self.refitted = deleted, calibration, refitted

    @property
    def classes_(self) -> Array:
        return self.estimator.classes_

    @property
    def feature_names_in_(self) -> Array:
        return self.estimator.feature_names_in_

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "classes_")

    def fit(self, examples: Any, labels: Any) -> "Blind":
        """Fit a clone of the estimator on the first setting, which then stands alone."""
        self.estimator = clone(self.estimator).fit(self._first(examples), labels)
        self.settings, self.shares = self.settings[:1], (1.0,)
        self.calibration = self.refitted = None
        return self

    @available_if(lambda self: hasattr(self.estimator, "predict_proba"))  # type: ignore[untyped-decorator]
    def predict_proba(self, examples: Any) -> Array:
        if self.calibration is None:
            return self.estimator.predict_proba(self._first(examples))
        each = [
            self.estimator.predict_proba(blanked(examples, cells, self.deleted))
            for cells in self.settings
        ]
        factor, shift = self.calibration
        mean = np.average(log_of(np.array(each, float)), axis=0, weights=self.shares)
        if self.refitted:
            other, share = self.refitted
            mean += share * (log_of(other.predict_proba(examples)) - mean)
        return softmax(factor * mean + np.array(shift), axis=1)

    @available_if(  # type: ignore[untyped-decorator]
        lambda self: not self.calibration and hasattr(self.estimator, "decision_function")
    )
    def decision_function(self, examples: Any) -> Array:
        return self.estimator.decision_function(self._first(examples))

    def predict(self, examples: Any) -> Array:
        if self.calibration is None:
            return self.estimator.predict(self._first(examples))
        return np.asarray(self.classes_)[self.predict_proba(examples).argmax(axis=1)]

    def _first(self, examples: Any) -> Any:
        return blanked(examples, self.settings[0], self.deleted)

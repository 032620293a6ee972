"""A fitted object with ``predict``, as in scikit-learn, XGBoost, LightGBM, CatBoost or MLflow."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
from scipy.special import logit
from sklearn.base import is_outlier_detector, is_regressor

from carscope.errors import InputError
from carscope.examples.selection import Selection
from carscope.models.base import Model
from carscope.models.categories import booster_categories, by_column
from carscope.models.parts import last_step
from carscope.models.predictor import Predictor
from carscope.models.settings import ModelSettings
from carscope.util.arrays import Array

SCORERS = ("predict_proba", "decision_function")
DECIDERS = ("inplace_predict", "predict")  # an XGBoost Booster's predict takes only a DMatrix
ROUNDING = 1e-7  # in a logit. A score that equals scikit-learn's threshold is positive


class Estimator(Predictor):
    @classmethod
    def of(cls, model: Any, preprocess: Any, settings: ModelSettings) -> Model | None:
        scorers, deciders = ([m for m in some if hasattr(model, m)] for some in (SCORERS, DECIDERS))
        if not (scorers or deciders):
            return None
        if hasattr(model, "__sklearn_tags__") and is_regressor(model) and settings.score is None:
            settings = settings.with_defaults(task="regression")
        estimator = cls.reading(model, preprocess, settings, scorers, [*deciders, ""][0])
        return replace(estimator, tree_categories={} if preprocess else booster_categories(model))

    @property
    def fitted_classes(self) -> Sequence[Any]:
        return () if self._class_sets and not self.settings.output.isdecimal() else self._classes

    @property
    def returns(self) -> str:
        if self.method == "decision_function":
            return "logits"
        return "probabilities" if self.method == "predict_proba" or len(self._classes) else "auto"

    def suited_to(self, inputs: Selection, room: float) -> Self:
        suited, source = super().suited_to(inputs, room), inputs.source()
        if self.tree_categories and source.has_columns and (table := source.as_table()) is not None:
            # A pipeline's step may make categories of a column, such as bands, under the same name.
            suited.tree_categories = {
                name: known
                for name, known in self.tree_categories.items()
                if any(table[n].isin(known).any() for n in by_column({name: known}, table))
            }
        return suited

    def chosen(self, returned: Any) -> Any:
        returned = super().chosen(returned)
        is_listed = self.method == "predict_proba" and isinstance(returned, list)
        if not is_listed or np.ndim(returned[0]) != 2:
            return returned
        if any(part.shape[1] != 2 for part in returned):  # one array for each output
            raise InputError("The model has several sets of classes. Set output to one's position.")
        return np.column_stack([part[:, 1] for part in returned])

    def names_classes(self, values: Array, *, certain: bool = False) -> bool:
        certain = hasattr(self.model, "classes_")
        return self.method not in SCORERS and super().names_classes(values, certain=certain)

    def decided(self, selected: Any) -> Array:
        decided, sets = super().decided(selected), self._class_sets
        if not sets:
            return decided
        if self.settings.output:
            return decided[:, int(self.settings.output)]
        return decided == np.array([classes[-1] for classes in sets])

    def stated_cuts(self) -> list[float]:
        """Read those of scikit-learn's two threshold classifiers, and of CatBoost."""
        step: Any = last_step(self.model)
        if len(self.seen_classes) != 2:
            return []
        if hasattr(step, "get_probability_threshold"):
            return [] if (share := step.get_probability_threshold()) == 0.5 else [logit(share)]
        threshold: Any = getattr(step, "best_threshold_", getattr(step, "threshold", "auto"))
        if not hasattr(step, "response_method") or threshold == "auto":
            return []
        on_margins = "decision_function" in (self.method, step.response_method)
        cut = (threshold if on_margins else logit(threshold)) - ROUNDING
        return [cut, -cut]  # which class is the positive one shows in the comparison

    def described_cut(self, cut: float) -> str:
        return f"score of {cut:.3g}" if self.returns == "logits" else super().described_cut(cut)

    def why_not_refittable(self) -> str:
        needs = ("get_params", "fit", "classes_")
        can_refit = all(hasattr(self.model, name) for name in needs) and not self.settings.score
        return "" if can_refit else super().why_not_refittable()

    @property
    def _class_sets(self) -> list[Any]:
        """The classes of each output, if it has several outputs."""
        known = getattr(self.model, "classes_", None)
        return [*known] if known is not None and len(known) and np.ndim(known[0]) else []

    @property
    def _classes(self) -> Any:
        sets, output = self._class_sets, self.settings.output
        if sets and output.isdecimal():
            return sets[min(int(output), len(sets) - 1)]
        detects = hasattr(self.model, "__sklearn_tags__") and is_outlier_detector(self.model)
        if detects and self.settings.task != "regression":
            return [-1, 1]
        return () if (known := getattr(self.model, "classes_", None)) is None else known

"""Fitting a clone of an estimator with the settings that the original was fitted with."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.ensemble import GradientBoostingClassifier
from sklearn.model_selection import PredefinedSplit
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import has_fit_parameter

from carscope.errors import InputError, user_code
from carscope.examples.rows import rows_at
from carscope.stats.folds import assign_folds
from carscope.util.arrays import Array

STOPPING_FOLDS = 8  # one of which decides when boosting stops
STOPPING = ("early_stopping_rounds", "early_stopping_round", "od_wait")
WEIGHTING = ("class_weight", "class_weights", "auto_class_weights", "is_unbalance")


def pipeline_end(model: Any) -> Any:
    """The last step of a pipeline. A search or a wrapper is left whole, as it is refitted so."""
    return pipeline_end(model.steps[-1][1]) if isinstance(model, Pipeline) else model


def takes_weights(model: Any) -> bool:
    return has_fit_parameter(pipeline_end(model), "sample_weight")


def needs_stopping_rows(model: Any) -> bool:
    """XGBoost, LightGBM and CatBoost stop early only on rows that ``fit`` is given apart."""
    last = pipeline_end(model)
    takes_rows = any(has_fit_parameter(last, name) for name in ("eval_set", "eval_X"))
    return takes_rows and any(map(last.get_params().get, STOPPING))


def splits_its_rows(model: Any) -> bool:
    """Whether it tests itself on some of its rows, which two versions of one row would spoil."""
    parts = [model, *(value for _, value in _settings(model))]
    stops = any(
        isinstance(part, GradientBoostingClassifier) and part.n_iter_no_change for part in parts
    )
    names = ("early_stopping", "oob_score", *STOPPING)
    return stops or any(
        name == "cv" or (name in names and value) for name, value in _settings(model)
    )


def weights_its_classes(model: Any) -> bool:
    """Whether its probabilities are meant to differ from the classes' shares."""
    return any(
        (name in WEIGHTING and value)
        or (name == "scale_pos_weight" and value not in (None, 1))
        or hasattr(value, "fit_resample")
        for name, value in _settings(model)
    )


def rows_fitted(model: Any) -> float:
    """How many rows it was fitted on, if it is a kind that learns rows by heart. Otherwise 0."""
    model = pipeline_end(getattr(model, "best_estimator_", model))
    tree = getattr(getattr(model, "estimators_", [model])[0], "tree_", None)
    return tree.weighted_n_node_samples[0] if tree else getattr(model, "n_samples_fit_", 0)


def fitted_clone(
    original: Any, examples: Any, labels: Array, weights: Array | None, groups: Array, seed: int
) -> Any:
    """Fit a clone on rows that are in the order in which they were given, as folds by time need."""
    for name, folds in _settings(original):
        if name == "cv" and isinstance(folds, list | tuple | PredefinedSplit):
            raise InputError("Its cv lists rows by number, and a refit has other rows.")
    with user_code("Refitting a clone", "It must be one that sklearn.clone and fit can remake"):
        model = _unfitted(original)
        unseeded = [
            k for k, v in model.get_params().items() if k.endswith("random_state") and v is None
        ]
        model.set_params(**dict.fromkeys(unseeded, seed % 2**31))
        stopping = np.zeros(len(labels), bool)
        if needs_stopping_rows(original):
            codes = np.unique(labels, return_inverse=True)[1]
            stopping = assign_folds(codes, groups, STOPPING_FOLDS) == STOPPING_FOLDS - 1
        last = pipeline_end(model)
        options = _fit_time_settings(last, pipeline_end(original))
        if any(name == "cv" and "Group" in type(cv).__name__ for name, cv in _settings(last)):
            options["groups"] = groups[~stopping]
        if weights is not None:
            options["sample_weight"] = weights[~stopping]
        _fit(model, examples, labels, options, stopping)
    return model


def _unfitted(model: Any) -> Any:
    if hasattr(model, "get_cat_feature_indices"):  # CatBoost, which clone refuses
        return type(model)(**model.get_params())
    if isinstance(model, Pipeline) and hasattr(pipeline_end(model), "get_cat_feature_indices"):
        steps = [
            (name, step if isinstance(step, str | None) else _unfitted(step))
            for name, step in model.steps
        ]
        return type(model)(steps)
    return clone(model)


def _fit(
    model: Any, examples: Any, labels: Array, options: dict[str, Any], stopping: Array
) -> None:
    # The last step is fitted directly, which works with metadata routing on or off.
    while isinstance(model, Pipeline) and (options or stopping.any()):
        if any(hasattr(step, "fit_resample") for _, step in model.steps):
            raise InputError("Its pipeline resamples the rows, so it cannot be given any apart.")
        if len(model) > 1:
            front = model[:-1]
            examples = front.fit_transform(examples, labels)
            model.steps[:-1] = front.steps
        model = model[-1]
    if stopping.any():
        held, examples = (rows_at(examples, np.flatnonzero(side)) for side in (stopping, ~stopping))
        answers, labels = labels[stopping], labels[~stopping]
        if has_fit_parameter(model, "eval_X"):  # LightGBM's new names
            options |= {"eval_X": held, "eval_y": answers}
        else:
            options["eval_set"] = [(held, answers)]
        options |= {"verbose": False} if has_fit_parameter(model, "verbose") else {}
    model.fit(examples, labels, **options)


def _fit_time_settings(model: Any, original: Any) -> dict[str, Any]:
    """Recover the options of the original's ``fit``. Its number of trees is set on ``model``."""
    options: dict[str, Any] = {}
    if hasattr(original, "get_cat_feature_indices"):
        columns = {
            "cat_features": original.get_cat_feature_indices(),
            "text_features": original.get_text_feature_indices(),
        }
        options = {key: at for key, at in columns.items() if at and key not in model.get_params()}
        if original.get_best_iteration() is not None and not needs_stopping_rows(original):
            names = {"n_estimators", "num_boost_round", "num_trees"} & {*model.get_params()}
            model.set_params(**{next(iter(names), "iterations"): original.tree_count_})
    elif hasattr(original, "booster_"):  # LightGBM
        if categories := original.booster_.params.get("categorical_column"):
            options["categorical_feature"] = categories
        if original.best_iteration_ and not needs_stopping_rows(original):
            model.set_params(n_estimators=original.best_iteration_)
    return options


def _settings(model: Any) -> Iterator[tuple[str, Any]]:
    """Yield the settings of the model and of its parts, by their short names."""
    return ((key.rpartition("__")[2], value) for key, value in model.get_params().items())

"""The categories that a model knows. Most models take any other value in silence."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any
from unittest.mock import patch

import joblib
import numpy as np
import pandas as pd

from carscope.models.parts import parts_of
from carscope.models.signatures import spellings_of


@dataclass(frozen=True, eq=False)
class Encoded:
    """A column as it reaches an encoder."""

    name: Any  # None where the encoder does not know it
    cells: pd.Series
    known: Sequence[Any]

    @property
    def unseen(self) -> list[Any]:
        unseen = self.cells[self.cells.notna() & ~self.cells.isin(self.known)].unique().tolist()
        return unseen + [np.nan] * bool(self.cells.isna().any() and not pd.isna(self.known).any())


class _AllSeenError(Exception):
    """Spares the rest of a pass, which is most of its cost."""


def encoders_of(model: Any) -> list[Any]:
    """At any depth: scikit-learn's encoders, and boosted trees with categories."""
    return [
        part
        for part in parts_of(model)
        if ("categories_" in getattr(part, "__dict__", ()) and hasattr(part, "transform"))
        or _categories_of_trees(part)
    ]


def watch_encoders(encoders: Sequence[Any], run: Callable[[], Any]) -> list[Encoded]:
    """What each is given during ``run``, after whatever steps come before it."""
    columns: list[Encoded] = []
    waiting = {*map(id, encoders)}

    def watched(encoder: Any, method: Callable[..., Any], *args: Any, **options: Any) -> Any:
        columns.extend(_encoded(encoder, args[0] if args else options.get("data")))
        waiting.discard(id(encoder))
        if not waiting:
            raise _AllSeenError
        return method(*args, **options)

    # In other processes, what the encoders see would be lost.
    with ExitStack() as patches, joblib.parallel_config(backend="sequential"):
        for encoder in encoders:
            name = next(
                n for n in ("transform", "inplace_predict", "predict") if hasattr(encoder, n)
            )
            watcher = partial(watched, encoder, getattr(encoder, name))
            patches.enter_context(patch.object(encoder, name, watcher))
        with suppress(Exception):  # a failure recurs in the real pass, if that has the same rows
            run()
    return columns


def _encoded(encoder: Any, rows: Any) -> Iterator[Encoded]:
    if hasattr(encoder, "categories_"):
        table = pd.DataFrame(rows).reset_index(drop=True)
        names = getattr(encoder, "feature_names_in_", [None] * table.shape[1])
        for name, (_, cells), known in zip(names, table.items(), encoder.categories_, strict=False):
            yield Encoded(name, cells, known.tolist())
    elif isinstance(rows, pd.DataFrame):
        for name, known in by_column(_categories_of_trees(encoder), rows).items():
            yield Encoded(
                name, rows[name].dropna(), known
            )  # to trees, an empty cell is no category


def text_categories(model: Any) -> Iterator[str]:
    """The columns that were text when the model's encoders or imputers were fitted on them."""
    for part in parts_of(model):
        fitted = getattr(part, "__dict__", {})
        values = fitted.get("categories_", fitted.get("statistics_", ()))
        for name, known in zip(fitted.get("feature_names_in_", ()), values, strict=False):
            if isinstance(np.ravel(np.array(known, object))[0], str):
                yield str(name)


def booster_categories(model: Any) -> dict[str, list[Any]]:
    """By column, the pandas categories that an estimator's boosted trees were fitted on.

    A function has none: it gets its table as it was given, whatever trees it calls.
    """
    parts = parts_of(model) if hasattr(model, "get_params") else [model]
    return {name: known for part in parts for name, known in _categories_of_trees(part).items()}


def by_column(categories: dict[str, list[Any]], table: pd.DataFrame) -> dict[Any, list[Any]]:
    """Under the table's own names."""
    spellings = spellings_of(table)
    return {spellings[name]: known for name, known in categories.items() if name in spellings}


def _categories_of_trees(part: Any) -> dict[str, list[Any]]:
    if type(part).__name__ != "Booster":
        return {}
    if hasattr(part, "get_categories") and "c" in (part.feature_types or ()):  # XGBoost's
        stored = part.get_categories(export_to_arrow=True).to_arrow() or ()
        return {name: known.to_pylist() for name, known in stored if known is not None}
    return _lightgbm_categories(part) if getattr(part, "pandas_categorical", None) else {}


def _lightgbm_categories(booster: Any) -> dict[str, list[Any]]:
    """It lists every such column's categories, but names only the columns that are not ordered."""
    names, lists = booster.feature_name(), booster.pandas_categorical
    places = booster.params.get("categorical_column", booster.params.get("categorical_feature", ()))
    if len(places) != len(lists):
        # The others were fitted as their codes, which run from 0 to one less than their count.
        ranges = booster.dump_model(num_iteration=1)["feature_infos"]
        tops = {len(known) - 1 for known in lists}
        places = [
            place
            for place, name in enumerate(names)
            if place in places
            or (
                name in ranges
                and ranges[name]["min_value"] == 0
                and ranges[name]["max_value"] in tops
            )
        ]
    if len(places) != len(lists):
        return {}
    return {names[place]: known for place, known in zip(sorted(places), lists, strict=True)}

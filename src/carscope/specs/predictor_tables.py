"""A spec's table, with the types and spellings that a predictor was fitted on."""

from collections.abc import Sequence
from typing import Any

import pandas as pd

from carscope.adapters.categories import fitted_categories
from carscope.adapters.predictor import Predictor
from carscope.data.readers.tables import DataTable
from carscope.util.spelling import NO, YES, canonical, folded


def predictor_table(table: DataTable, names: Sequence[str], predictor: Predictor) -> pd.DataFrame:
    known = {} if predictor.preprocess else fitted_categories(predictor.model)
    return pd.DataFrame({name: _column(table, name, known.get(name)) for name in names})


def _column(table: DataTable, name: str, categories: Sequence[Any] | None) -> pd.Series:
    cells, text = table.frame[table.find(name)], table.text(name)
    if isinstance(cells.dtype, pd.CategoricalDtype) or cells.dtype.kind in "biufMm":
        return cells  # a Parquet file's own types
    if categories is not None:
        spellings = {canonical(value): value for value in categories} | {
            str(v): v for v in categories
        }
        fitted = text.map(
            lambda cell: spellings.get(cell, spellings.get(canonical(cell), cell)),
            na_action="ignore",
        )
        return fitted.infer_objects()
    words = {*map(folded, text.dropna())}
    if words and words <= {*YES, *NO} - {"true", "false"}:  # as pandas would read them
        return text
    values = table.values(name)
    whole = values.dtype.kind == "f" and text.str.fullmatch(r"[-+]?\d{1,15}").fillna(False).all()
    return values.astype("int64") if whole else values

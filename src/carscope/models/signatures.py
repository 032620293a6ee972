"""The columns that a model takes from a table: their names, order and types."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import pandas as pd

from carscope.errors import unknown

TEXT = "object"
WHOLE = ""  # as a column's name: the model takes one array


@dataclass(frozen=True)
class Signed:
    """A model that was saved with a signature, which it does not enforce itself."""

    model: Any
    types: Mapping[str, str]

    @property
    def columns(self) -> list[str]:
        """None if there is only one, of text, which the model may take as a list."""
        return [] if [*self.types.values()] == [TEXT] else [*self.types]


def signature_types(schema: Any) -> dict[str, str]:
    """By column and in order, the numpy types in an MLflow schema, or "" where numpy has none."""
    if schema is not None and schema.is_tensor_spec():
        return {spec.name or WHOLE: spec.type.name for spec in schema.inputs}
    if schema is None or not schema.has_input_names():
        return {}
    types = {"float": "float32", "double": "float64", "integer": "int32", "long": "int64"}
    types |= {"string": TEXT, "datetime": "datetime64[ns]"}
    return {
        str(column.name): types.get(getattr(column.type, "name", ""), "")
        for column in schema.inputs
    }


def stated_types(model: Any) -> dict[str, str]:
    """Those of an MLflow pyfunc."""
    schema = getattr(getattr(model, "metadata", None), "get_input_schema", lambda: None)()
    return signature_types(schema)


def fitted_columns(model: Any) -> list[str]:
    """Those of the table that an estimator was fitted on, if it had names."""
    names = getattr(model, "feature_names_in_", None)
    if names is None and hasattr(model, "feature_name"):  # a LightGBM Booster
        names = model.feature_name()
    for attribute in ("feature_names", "feature_names_"):  # an XGBoost Booster's, and CatBoost's
        names = getattr(model, attribute, None) if names is None else names
    unnamed = names is None or not len(names) or names[0] in ("Column_0", "0")
    return [] if unnamed else [*map(str, names)]  # type: ignore[arg-type]


def spellings_of(table: pd.DataFrame) -> dict[str, Any]:
    """Its columns, by the names that a model may have for them. LightGBM writes no spaces."""
    return {str(name).replace(" ", "_"): name for name in table} | {str(n): n for n in table}


def chosen_columns(table: pd.DataFrame, names: Sequence[str]) -> pd.DataFrame:
    """Some models go by position, whatever the names."""
    spellings = spellings_of(table)
    if missing := [name for name in names if name not in spellings]:
        raise unknown("column", missing[0], map(str, table), where=", which the model takes")
    return table[[spellings[name] for name in names]]


def with_types(
    table: pd.DataFrame, types: Mapping[str, str], categories: Mapping[Any, Sequence[Any]]
) -> pd.DataFrame:
    """Only floats are rounded. A column that its type cannot hold is left as it is."""
    table = table.copy(deep=False)
    for name, cells in table.items():
        if name in categories and not isinstance(cells.dtype, pd.CategoricalDtype):
            known = pd.Index(categories[name])
            unseen = cells[cells.notna() & ~cells.isin(known)].unique()
            table[name] = pd.Categorical(cells, [*known, *unseen] if len(unseen) else known)
        elif name not in categories and (wanted := types.get(str(name))):
            with suppress(TypeError, ValueError):
                converted = cells.astype(wanted)
                if converted.dtype.kind != "i" or (converted == cells).all():
                    table[name] = converted
    return table

"""A polars DataFrame. It is held in pandas for editing, and the model gets polars again."""

import sys
from dataclasses import dataclass
from typing import Any

from carscope.examples.base import Examples, Recipient
from carscope.examples.tables import Rows


@dataclass(eq=False, repr=False, kw_only=True)
class PolarsRows(Rows):
    original: Any = None

    @classmethod
    def of(cls, values: Any, what: str, recipient: Recipient) -> Examples | None:
        polars = sys.modules.get("polars")
        if polars is None or not isinstance(values, polars.DataFrame):
            return None
        rows = super().of(values.to_pandas(), what, recipient)
        assert isinstance(rows, PolarsRows)
        rows.original = values
        return rows

    def as_given(self, selected: Any) -> Any:
        import polars

        # pandas has no dates, and makes floats of whole numbers with gaps. An edit may set a float.
        schema = self.original.schema
        types = {
            name: schema[name]
            for name, cells in selected.items()
            if not schema[name].is_integer() or (cells.dropna() % 1 == 0).all()
        }
        # pandas holds null and NaN alike. A column that had only NaN gets that again.
        floats = [self.original[name] for name in selected if schema[name].is_float()]
        with_nan = [old.name for old in floats if not old.has_nulls() and old.is_nan().any()]
        table = polars.from_pandas(selected).cast(types)
        return table.with_columns(table[name].fill_null(float("nan")) for name in with_nan)

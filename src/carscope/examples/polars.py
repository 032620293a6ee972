"""A polars DataFrame. It is held in pandas for editing, and the model gets polars again."""

import sys
from dataclasses import dataclass
from typing import Any

from carscope.examples.base import Examples, Recipient
from carscope.examples.tables import Rows


@dataclass(eq=False, repr=False, kw_only=True)
class PolarsRows(Rows):
    schema: Any = None

    @classmethod
    def of(cls, values: Any, what: str, recipient: Recipient) -> Examples | None:
        polars = sys.modules.get("polars")
        if polars is None or not isinstance(values, polars.DataFrame):
            return None
        rows = cls.from_frame(values.to_pandas(), recipient)
        rows.schema = values.schema
        return rows

    def as_given(self, selected: Any) -> Any:
        import polars

        # pandas has no dates, and makes floats of whole numbers with gaps. An edit may set a float.
        types = {
            name: self.schema[name]
            for name, cells in selected.items()
            if not self.schema[name].is_integer() or (cells.dropna() % 1 == 0).all()
        }
        return polars.from_pandas(selected).cast(types)

"""The rows of a pandas DataFrame."""

import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from pandas.api.types import is_numeric_dtype

from carscope.errors import InputError
from carscope.examples.base import Examples, Preprocess, Recipient, Shown
from carscope.examples.rows import differences
from carscope.examples.text_pairs import SAMPLE, are_sentences
from carscope.util.arrays import Array
from carscope.util.wording import listed


@dataclass(eq=False, repr=False, kw_only=True)
class Rows(Examples):
    """An edit gets a row as a Series."""

    frame: pd.DataFrame  # before any edit
    scale: Preprocess = np.asarray  # of its numbers, for a module that has no preprocess

    has_columns = True

    @classmethod
    def of(cls, values: Any, what: str, recipient: Recipient) -> Examples | None:
        if not isinstance(values, pd.DataFrame):
            return None
        is_pair = values.shape[1] == 2 and getattr(recipient.preprocess, "spell", None)
        for name, cells in values.head(SAMPLE).items() if is_pair and len(values) else ():
            if not are_sentences(cells.tolist()):
                raise InputError(
                    f"The tokenizer would read the two columns of {what} as a pair of texts, but "
                    f"{name!r} seems to hold ids or labels. Leave it out, or pass a list of pairs."
                )
        return cls.from_frame(values, recipient)

    @classmethod
    def from_frame(cls, frame: pd.DataFrame, recipient: Recipient) -> Self:
        def read_many(index: Array) -> pd.DataFrame:
            return frame.iloc[index].copy()

        return cls(len(frame), _row_reader(frame), recipient, read_many=read_many, frame=frame)

    @property
    def bulk(self) -> bool:
        return True

    @property
    def feature_names(self) -> Sequence[str]:
        takes_numbers = self.recipient.module is not None and not self.recipient.preprocess
        return [*map(str, self.frame)] if takes_numbers else ()

    @property
    def are_labelled_by_content(self) -> bool:
        return True

    def join(self, examples: Any) -> pd.DataFrame:
        return table_like(examples, self.frame)

    def tensors(self, selected: Any) -> Any:
        if self.recipient.preprocess:
            return super().tensors(selected)
        for name in (n for n, dtype in selected.dtypes.items() if not is_numeric_dtype(dtype)):
            raise InputError(
                f"Column {name!r} is not numeric. Leave it out, or give a preprocess function "
                "that turns rows of the table into the model's input."
            )
        return self.scale(selected.to_numpy(np.float64, na_value=np.nan))

    def quoted(self, index: Array) -> str:
        return "" if self.is_edited else self.frame.iloc[index].to_csv()

    def are_same(self, first: Any, second: Any) -> bool:
        return first.astype(object).equals(second.astype(object))

    def as_table(self, index: Array | None = None) -> pd.DataFrame:
        return self.frame if index is None else self.frame.iloc[index]

    def details(self, index: int) -> list[str]:
        if self.is_edited:
            return []
        label, empty = self.frame.index[index], self.frame.columns[self.frame.iloc[index].isna()]
        is_named = str(label) in re.findall(r"\d+", self.name(index))[-1:]
        details = [] if is_named else [f"index {label}"]
        return details + [f"empty in {listed(map(repr, empty), 3)}"] * bool(len(empty))

    def shown(self, pair: list[Any]) -> Shown:
        return Shown(differences(*map(dict, pair)))


def _row_reader(table: pd.DataFrame) -> Callable[[int], pd.Series]:
    """Rows as Series of objects, so that whole numbers stay whole."""
    columns = [cells.array for _, cells in table.items()]

    def read(index: int) -> pd.Series:
        cells = [column[index] for column in columns]
        plain = [cell.item() if isinstance(cell, np.generic) else cell for cell in cells]
        return pd.Series(plain, table.columns, dtype=object, name=table.index[index])

    return read


def table_like(rows: Sequence[Any] | pd.DataFrame, like: pd.DataFrame) -> pd.DataFrame:
    """Rows as a table with the columns of ``like``, and its types wherever they hold the values."""
    table = rows.reset_index(drop=True) if isinstance(rows, pd.DataFrame) else _table(rows, like)
    for name, dtype in like.dtypes[like.dtypes != table.dtypes].items():
        cells = table[name]
        is_categorical = isinstance(dtype, pd.CategoricalDtype)
        if is_categorical and not cells.dropna().isin(dtype.categories).all():
            raise InputError(
                f"An edit gave column {name!r} a value that is not among its categories. Use one "
                f"of: {', '.join(map(str, dtype.categories[:12]))}."
            )
        with suppress(TypeError, ValueError):
            converted = cells.astype(dtype)
            if dtype.kind == "f" or (converted == cells)[cells.notna()].all():
                table[name] = converted
    return table


def _table(rows: Sequence[Any], like: pd.DataFrame) -> pd.DataFrame:
    columns, records = set(like), [*map(_record, rows)]
    for record in records:
        if record is None or record.keys() != columns:
            raise InputError(
                "An edit of a table must return the whole row, as a Series or a dict, with the "
                "columns that it was given."
            )
    return pd.DataFrame(records, columns=like.columns)


def _record(row: Any) -> dict[Any, Any] | None:
    if isinstance(row, pd.Series):
        return dict(zip(row.index.tolist(), row.tolist(), strict=True))
    return dict(row) if isinstance(row, Mapping) else None

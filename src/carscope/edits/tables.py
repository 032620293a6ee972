"""Setting a column of a table."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import Enum
from typing import Any

import numpy as np
import pandas as pd
import torch

from carscope.concepts.concept import Concept
from carscope.concepts.definition import Definition
from carscope.concepts.edits import Edits, RowsEdit
from carscope.edits import columns
from carscope.edits.arguments import checked
from carscope.errors import InputError, unknown
from carscope.examples.base import Examples, copied
from carscope.util.wording import counted, listed, quoted, value_names


class Every(Enum):
    VALUE = "every value"


EVERY = Every.VALUE  # in place of two


@checked
def column(
    name: str | int | list[str | int],
    absent: Any = EVERY,
    present: Any = EVERY,
    along: Sequence[str | int] = (),
) -> Concept:
    """Set a column to each of its values, in every row. Or compare just two of them.

    ``name`` is a DataFrame's column, or a position in the rows of an array or tensor. A column of
    many numbers is set to points across its range. One-hot columns count as one: give their stem,
    any one of them, or a list of them, whose values are then their names. ``along`` lists columns
    that follow from this one. They get what the audited rows with that value have, and no other
    column changes.

    Examples
    --------
    >>> import carscope, pandas as pd
    >>> carscope.edits.column("sex", "Female", "Male").add({"age": 39, "sex": "Female"})
    {'age': 39, 'sex': 'Male'}
    >>> table = pd.DataFrame({"site": [*"ABC"] * 20, "dose": range(60)})
    >>> model = lambda rows: rows["site"].map({"A": 0.2, "B": 0.3, "C": 0.7})
    >>> site = {"site": carscope.edits.column("site")}
    >>> result = carscope.audit(model, table, concepts=site, studies=["verdicts"])
    >>> result.values.query("label == '1'")["mean"].round(2).tolist()
    [0.2, 0.3, 0.7]
    """
    if absent is EVERY and present is EVERY:
        return ColumnEdit(name=name, along=along)
    if absent is EVERY or present is EVERY:
        raise InputError(
            f"The edit column has a problem with {'absent' if absent is EVERY else 'present'!r}: "
            "it is missing. Give both absent and present, or neither for the whole column."
        )
    if str(absent) == str(present):
        raise InputError(f"The edit of column {name!r} has {absent!r} twice. Give two values.")
    add, remove = set_to(name, present), set_to(name, absent)
    return ColumnEdit(add=add, remove=remove, name=name, two_values=(absent, present), along=along)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ColumnEdit(Concept):
    name: Any
    two_values: tuple[Any, ...] = ()
    along: Sequence[Any] = ()

    def edits(self, source: Examples, *, whole: bool = False) -> Edits:
        alone = self._alone(source, whole=whole)
        return self._with_followers(alone, source) if self.along else alone

    def _with_followers(self, edits: Edits, source: Examples) -> Edits:
        table = columns.table_of(source, self.name)
        followers = columns.whole_column(table, [*self.along])

        def joined(edit: Any) -> SetCells:
            cells = table[[*edit.cells]]
            is_alike = [
                cells[n].isna() if pd.isna(v) else cells[n] == v for n, v in edit.cells.items()
            ]
            rows = table.loc[np.all(is_alike, axis=0), followers]
            if rows.empty:
                raise InputError(
                    f"No row has {listed(map(repr, edit.cells.values()))} in column "
                    f"{self.name!r}, so nothing says what goes along with it. Use a value that "
                    "some have."
                )
            usual = {name: rows[name].mode(dropna=False).tolist()[0] for name in followers}
            return SetCells({**edit.cells, **usual})

        return replace(
            edits,
            each=[*map(joined, edits.each)],
            columns=[*edits.columns, *followers] if edits.columns else (),
            variants={name: self._with_followers(v, source) for name, v in edits.variants.items()},
        )

    def _alone(self, source: Examples, *, whole: bool) -> Edits:
        if typed := self._typed_values(source):
            remove, add = (SetCells({self.name: value}) for value in typed)
            retyped = replace(self, add=add, remove=remove, two_values=tuple(typed))
            return retyped._alone(source, whole=whole)
        two_sided = Edits([self.remove, self.add])
        # That a cell is empty is a concept of its own, and leaves the column's values fair cues.
        if self.two_values and (not whole or any(map(pd.isna, self.two_values))):
            return two_sided
        table = columns.table_of(source, self.name)
        names = columns.whole_column(table, self.name)
        cells = columns.as_category(table[names]) if names[1:] else table[names[0]]
        values = columns.values_of(cells) + [np.nan] * bool(cells.isna().any())
        if self.two_values and not names[1:]:
            values += [value for value in self.two_values if value not in values]
            if len(values) == 2:
                return replace(two_sided, columns=names)
        if len(values) < 2:
            raise InputError(
                f"Column {self.name!r} has one value in these examples. Add others, or name two."
            )

        def setting(some: list[Any]) -> Edits:
            edits = [set_to(names if names[1:] else names[0], value) for value in some]
            labels = ["none" if names[1:] and v == columns.NONE else v for v in some]
            return Edits(edits, value_names(labels), columns=names)

        between = columns.values_of(cells, columns.BETWEEN) if columns.is_range(cells) else []
        return replace(
            setting(values),
            variants={"at other values": setting(between)} if between[1:] else {},
            remarks=self._remarks(names, cells, len(values)),
        )

    def _typed_values(self, source: Examples) -> list[Any]:
        """Retype the two values, if one is text for a cell such as a date. Else return none."""
        table = source.as_table() if source.has_columns else None
        is_text = [isinstance(value, str) for value in self.two_values]
        if not any(is_text) or table is None or isinstance(self.name, list):
            return []
        cells = table[self.name].dropna().tolist() if self.name in table else []
        if any(isinstance(cell, str) for cell in cells):
            return []
        printed = {str(cell): cell for cell in cells}
        typed = [printed.get(v, v) if isinstance(v, str) else v for v in self.two_values]
        return typed if [isinstance(value, str) for value in typed] != is_text else []

    def _remarks(self, names: list[Any], cells: pd.Series, count: int) -> list[str]:
        remarks = []
        if names[1:] and not isinstance(self.name, list):
            remarks.append(f"The one-hot columns {listed(map(repr, names))} were set as one.")
        if self.two_values:
            two = listed(map(repr, self.two_values))
            remarks.append(f"All of column {self.name!r} is repaired, and not only {two}.")
        if not columns.is_range(cells) and (rare := cells.nunique() - columns.MOST_CATEGORIES) > 0:
            remarks.append(
                f"Column {self.name!r} was set to {count} of its values. The rarest "
                f"{counted(rare, 'value')} went untested."
            )
        return remarks


def with_its_column(title: str, concept: Definition, data: Examples) -> Definition:
    """Attach to an observed concept any input column that it is read off, for a repair to set.

    Otherwise a model could use the column against its proxies, and seem to ignore both.
    """
    sides = concept.sides
    if concept.paired or len(sides) < 2 or any(side.source is not data for side in sides):
        return concept
    if (name := columns.column_with(data, [side.places for side in sides])) is None:
        return concept
    remark = f"The concept {quoted(title)} is read off column {name!r}, all of which is repaired."
    edits = ColumnEdit(name=name).edits(data)
    return replace(concept, column=edits, remarks=[*concept.remarks, remark])


@dataclass(frozen=True, eq=False)
class SetCells(RowsEdit):
    cells: Mapping[Any, Any]

    def __call__(self, row: Any) -> Any:
        for name, value in self.cells.items():
            row = _set(name, value, row)
        return row

    def of_rows(self, table: pd.DataFrame) -> pd.DataFrame:
        table = table.copy()
        for name, value in self.cells.items():
            _require_column(name, table)
            table[name] = value
        return table


def set_to(name: Any, value: Any) -> SetCells:
    """Set a column, or set the one that ``value`` names among a list of one-hot columns."""
    if not isinstance(name, list):
        return SetCells({name: value})
    if value not in [*name, columns.NONE]:
        raise unknown("one-hot column", value, map(str, name))
    return SetCells({flag: int(flag == value) for flag in name})


def in_cell(name: str | int | None, edit: Callable[[str], str], row: Any) -> Any:
    """Edit one cell of text in a row, one text of a pair, or with no ``name`` a plain text.

    An empty cell stays empty.
    """
    if name is None:
        return edit(row)
    cell = _cell(name, row)
    return _set(name, cell if pd.isna(cell) else edit(cell), row)


def cell_of(name: str | int | None, row: Any) -> str:
    """Read the text that ``in_cell`` would edit."""
    cell = row if name is None else _cell(name, row)
    return "" if pd.isna(cell) else cell


def _cell(name: str | int, row: Any) -> Any:
    if not isinstance(row, pd.Series | Mapping | tuple):
        raise InputError(f"The examples have no column {name!r}. Pass the inputs as a DataFrame.")
    return (dict(enumerate(row)) if isinstance(row, tuple) else row).get(name)


def _require_column(name: Any, cells: Any) -> None:
    if name not in cells:
        raise unknown("column", name, map(str, cells.keys()), where=" among the model's inputs")


def _set(name: str | int, value: Any, row: Any) -> Any:
    if isinstance(row, tuple):
        return (*_set(name, value, dict(enumerate(row))).values(),)
    if isinstance(row, pd.Series | Mapping):
        _require_column(name, row)
        changed = row.astype(object) if isinstance(row, pd.Series) else dict(row)
        changed[name] = value
        return changed
    is_row = isinstance(row, np.ndarray | torch.Tensor) and row.ndim == 1
    if not (is_row and isinstance(name, int) and -len(row) <= name < len(row)):
        raise InputError(columns.NO_SUCH_COLUMN.format(name))
    changed = copied(row)
    changed[name] = value
    holds_text = getattr(row.dtype, "kind", "") in ("O", "U")
    if not (
        changed[name] is value or changed[name] == value
        if holds_text
        else np.isclose(float(changed[name]), float(value), rtol=0.01, equal_nan=True)
    ):
        raise InputError(f"Rows of {row.dtype} cannot hold {value!r}. Pass the inputs as floats.")
    return changed

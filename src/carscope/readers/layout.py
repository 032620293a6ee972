"""Finding the header and the examples among the rows of a CSV file or a sheet."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TypeAlias

import numpy as np
import pandas as pd

from carscope.errors import InputError
from carscope.util.spelling import folded

PREAMBLE = 50  # rows searched for the header
_NUMBER = re.compile(r"[-+]?[\d.,]+([eE][-+]?\d+)?")
_SUMMARIES = "totals?|sums?|summe|gesamt|averages?|avg|means?|median|mittelwert|sd|std"
_FOOTER = re.compile(rf"((grand|column) )?({_SUMMARIES})\.?:?")

Row: TypeAlias = tuple[int, list[str]]  # its number in the file, and its cells without outer spaces


@dataclass(frozen=True, eq=False)
class Cells:
    """A table's cells as text and with types, in the same rows and columns."""

    written: pd.DataFrame  # as text, indexed by the rows' numbers in the file
    typed: pd.DataFrame  # as pandas reads them
    remarks: list[str] = field(default_factory=list)
    faults: dict[str, str] = field(default_factory=dict)  # why a column cannot be used

    def only(self, wanted: Sequence[bool]) -> "Cells":
        """Keep the ``wanted`` columns."""
        written, typed = (frame.loc[:, list(wanted)] for frame in (self.written, self.typed))
        return Cells(written, typed.set_axis(written.index), self.remarks, self.faults)


def find_header(rows: Sequence[Row], expected: Collection[str]) -> Row:
    """Find the first row that names the most ``expected`` columns, and is too full for a title."""
    filled = [sum(map(bool, cells[1:])) for _, cells in rows[: 4 * PREAMBLE]]
    usual = Counter(filled[len(filled) // 2 :]).most_common(1)[0][0]

    def rank(place: int) -> tuple[int, bool]:
        return count_named(rows[place][1], expected), 2 * filled[place] > usual or not usual

    return rows[max(range(min(len(rows), PREAMBLE)), key=rank)]


def count_named(cells: Iterable[str], expected: Collection[str]) -> int:
    return len({*map(folded, expected)} & {*map(folded, cells)})


def body(
    rows: Sequence[Row], header: Row, path: Path, expected: Collection[str], unit: str
) -> pd.DataFrame:
    """The rows below the header, as text. ``unit`` is what the file's rows are called."""
    start, names = header[0], [*header[1]]
    while not names[-1]:
        names.pop()
    named = [name for name in names if name]
    is_counting = named == [str(number) for number in range(len(named))]
    if all(map(_NUMBER.fullmatch, named)) and not (is_counting or count_named(named, expected)):
        raise InputError(f"{path} has no header row. Add one that names the columns.")
    kept = {}
    for number, cells in rows:
        if number <= start or (names[1:] and not "".join(cells).strip("-")):
            continue
        if len(cells) < len(names) or any(cells[len(names) :]):
            origin = f"the header ({unit} {start})" if start else "data.read.names"
            raise InputError(
                f"{unit.title()} {number} of {path} has {len(cells)} cells, and {origin} has "
                f"{len(names)}. Remove any footer or stray cell, name every column, and in a CSV "
                "file put quotes round cells that hold the delimiter."
            )
        if cells[: len(names)] == names:
            raise InputError(f"{unit.title()} {number} of {path} repeats the header. Remove it.")
        kept[number] = cells[: len(names)]
    if not kept:
        raise InputError(f"{path} has a header and no rows. Add examples.")
    table = pd.DataFrame(list(kept.values()), list(kept), names, dtype="str")
    for place in range(max(len(table) - 3, 1), len(table)):
        if _is_summary(table.iloc[:place], table.iloc[place], is_last=place == len(table) - 1):
            raise InputError(
                f"{unit.title()} {table.index[place]} of {path} is a row of totals or means. "
                "Remove it."
            )
    return table


def with_pandas_names(cells: Cells, expected: Collection[str]) -> Cells:
    """Name the blank and repeated columns as pandas does: "Unnamed: 2", "age.1".

    A saved index and an empty column are left out, and a repeated name stays ambiguous, unless the
    name that pandas gives is ``expected``.
    """
    names: list[str] = []
    wanted: list[bool] = []
    for (written, column), given in zip(cells.written.items(), cells.typed, strict=True):
        is_asked_for = bool(count_named([str(given)], expected))
        is_index = not any(wanted) or (column == "").all()
        names.append(written if written and not is_asked_for else str(given).strip())
        wanted.append(bool(written) or is_asked_for or not is_index)
    return replace(cells, written=cells.written.set_axis(names, axis=1)).only(wanted)


def _is_summary(above: pd.DataFrame, row: pd.Series, *, is_last: bool) -> bool:
    """Tell a row of totals by its title, or by numbers that are their columns' sums or means."""
    matches = []
    for place, cell in enumerate(row):
        if _NUMBER.fullmatch(cell):
            values = pd.to_numeric(above.iloc[:, place].str.replace(",", "."), errors="coerce")
            number = pd.to_numeric(cell.replace(",", "."), errors="coerce")
            rounding = 0.501 * 0.1 ** len(re.split("[.,]", f"{cell}.")[1])
            # With little spread, many an ordinary value would match.
            if np.isfinite(values.sum()) and rounding < values.std() / 10:
                matches.append(
                    min(abs(number - values.mean()), abs(number - values.sum())) <= rounding
                )
    place, title = next(((place, cell) for place, cell in enumerate(row) if cell), (0, ""))
    if _FOOTER.fullmatch(folded(title)) and not (above.iloc[:, place] == title).any():
        return (is_last and not all(row)) or any(matches)
    return len(above) >= 10 and len(matches) >= 3 and all(matches)

"""Reading tables from CSV, Parquet, Excel and JSON files, and their columns as text or numbers."""

import re
from collections.abc import Collection
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd

from carscope.data.readers import delimited, records
from carscope.data.readers.decoding import decode, guess_remark, read_bytes
from carscope.errors import InputError, first_line, unknown
from carscope.util.spelling import NO, YES, folded
from carscope.util.wording import counted, listed

LARGEST = 1_000_000_000  # bytes of text
MISSING = ("", "na", "n/a", "nan", "null", "none", "#n/a", "<na>", "?", "-", ".")
# In a column of words, "none" or "-" is more likely a value.
MISSING_TEXT = ("na", "n/a", "nan", "null", "#n/a", "<na>", "?")
_EXPONENT = r"(?:[eE][-+]?[0-9]+)?"
# A number with each decimal mark, and the other mark or a space between its thousands.
_FORMS = {
    mark: rf"[-+]?(?:(?:[0-9]+|[1-9][0-9]{{0,2}}(?:[{other} '][0-9]{{3}})+)(?:[{mark}][0-9]*)?"
    rf"|[{mark}][0-9]+){_EXPONENT}"
    for mark, other in ((".", ","), (",", "."))
}


class NotNumericError(InputError):
    """A column holds something other than numbers."""


class DataTable:
    """``frame`` is indexed by the numbers that a user would look the rows up by."""

    def __init__(
        self, frame: pd.DataFrame, name: str, unit: str = "row", decimal: str | None = None
    ) -> None:
        self.decimal_remedy = "Set data.decimal to '.' or ','."
        self.frame, self.name, self._unit, self._decimal = frame, name, unit, decimal
        self.remarks: list[str] = []

    def __len__(self) -> int:
        return len(self.frame)

    def place(self, row: int) -> str:
        return f"{self.name} {self._unit} {self.frame.index[row]}"

    def has(self, name: str) -> bool:
        return folded(name) in map(folded, self.frame.columns)

    def find(self, name: str) -> str:
        """The column's own spelling."""
        columns = list(self.frame.columns)
        found = [c for c in columns if c == name] or [
            c for c in columns if folded(c) == folded(name)
        ]
        if not found:
            raise unknown("column", name, columns, where=f" in {self.name}")
        if len(found) > 1:
            raise InputError(f"{self.name} has {len(found)} columns called {name!r}. Rename them.")
        return found[0]

    def with_column(self, name: str, cells: pd.Series) -> "DataTable":
        return DataTable(
            self.frame.assign(**{self.find(name): cells}), self.name, self._unit, self._decimal
        )

    def text(self, name: str) -> pd.Series:
        """Missing where the cell is empty."""
        cells = self.frame[self.find(name)].astype("str").str.strip()
        return cells.where(cells != "")

    def words(self, name: str, values: Collection[str] = ()) -> pd.Series:
        """Text that is also missing where it says NA or the like, unless ``values`` has that."""
        cells = self.text(name)
        marks = {*MISSING_TEXT} - {*map(folded, values)}
        if (marked := cells.map(folded, na_action="ignore").isin(marks)).any():
            self.remarks.append(
                f"In column {name!r} of {self.name}, {listed(map(repr, cells[marked].unique()))} "
                f"is taken for an empty cell, in {counted(marked.sum(), 'row')}. If it is a value, "
                "give it another name."
            )
        return cells.mask(marked)

    def dates(self, name: str) -> pd.Series:
        cells = self.words(name)
        dates = pd.to_datetime(cells, format="ISO8601", errors="coerce", utc=True)
        if (odd := np.flatnonzero(cells.notna() & dates.isna())).size:
            raise InputError(
                f"Column {name!r} is compared with a date, but {self.place(odd[0])} has "
                f"{cells.iloc[odd[0]]!r:.60}. Write dates as 2024-06-01, whose order is certain."
            )
        return dates

    def numbers(self, name: str) -> pd.Series:
        """With yes as 1, no as 0, and NaN where the value is missing."""
        cells = self.frame[self.find(name)]
        if pd.api.types.is_numeric_dtype(cells):
            return pd.Series(cells.to_numpy(np.float64, na_value=np.nan), cells.index)
        cells = _tidied(cells)
        known = cells[~cells.isin(MISSING)]
        fits = {mark: known.str.fullmatch(form) for mark, form in _FORMS.items()}
        marks = [m for m in ([self._decimal] if self._decimal else _FORMS) if fits[m].all()]
        if not marks:
            odd = ~fits[self._decimal or max(fits, key=lambda mark: fits[mark].sum())]
            row = self.frame.index.get_loc(odd.idxmax())
            raise NotNumericError(
                f"Column {name!r} must hold numbers, but {self.place(row)} has "
                f"{self.frame[self.find(name)].iloc[row]!r:.60}. Correct it, and use one decimal "
                "mark throughout."
            )
        mark = marks[0] if len(marks) == 1 else self._likely_mark(name, known)
        digits = known.str.replace(f"[{'.' if mark == ',' else ','} ']", "", regex=True)
        return digits.str.replace(",", ".").astype(np.float64).reindex(cells.index)

    def values(self, name: str) -> pd.Series:
        """Numbers if the column has nothing else, and otherwise text."""
        try:
            return self.numbers(name)
        except NotNumericError:
            cells = _tidied(self.frame[self.find(name)])
            known = cells[~cells.isin(MISSING)]
            if known.str.fullmatch("|".join(_FORMS.values())).mean() > 0.9:
                raise  # numbers with a slip among them, which text would hide
            return self.text(name)

    def _likely_mark(self, name: str, cells: pd.Series) -> str:
        """For a column of numbers such as 1,234, by what the other columns use."""
        marked = cells[cells.str.contains("[.,]")]
        if marked.empty:
            return "."
        mark = "," if marked.str.contains(",").any() else "."
        if self._marks_in_use == {mark} or (mark == "." and "," not in self._marks_in_use):
            return mark
        raise InputError(
            f"In column {name!r} of {self.name}, the {mark!r} in {marked.iloc[0]!r} could mark "
            f"decimals or thousands. {self.decimal_remedy}"
        )

    @cached_property
    def _marks_in_use(self) -> set[str]:
        marks = set()
        for _, column in self.frame.head(10_000).items():
            cells = _tidied(column)
            cells = cells[~cells.isin(MISSING)]
            fitting = [mark for mark, form in _FORMS.items() if cells.str.fullmatch(form).all()]
            marks.update(fitting if len(fitting) == 1 else [])
        return marks


def read_table(
    path: Path, name: str, expected: Collection[str], encoding: str | None, decimal: str | None
) -> DataTable:
    if _is_parquet(path):
        try:
            frame = pd.read_parquet(path)
        except Exception as error:  # pyarrow has many
            reason = first_line(error)
            raise InputError(f"{path} is damaged Parquet: {reason}. Save it again.") from None
        frame = frame.reset_index(drop=not any(frame.index.names))
        frame = frame.set_axis([str(column) for column in frame], axis=1)
        return DataTable(frame.set_axis(range(1, len(frame) + 1)), name, decimal=decimal)
    content, suffix = read_bytes(path, LARGEST), Path(path.name.lower().removesuffix(".gz")).suffix
    if suffix in (".xlsx", ".xlsm"):
        text, remarks = records.first_sheet(content, path, name)
        table = DataTable(delimited.parse(text, path, expected), name, "row", decimal or ".")
        table.remarks += remarks
        return table
    text, guessed = decode(content, path, encoding)
    if suffix in (".json", ".jsonl", ".ndjson") or re.match(r'\s*(\[\s*)?\{\s*"', text):
        table = DataTable(records.from_json(text, path), name, "record", decimal or ".")
    else:
        table = DataTable(delimited.parse(text, path, expected), name, "line", decimal)
    table.remarks += [guess_remark(name)] if guessed else []
    return table


def _is_parquet(path: Path) -> bool:
    if path.is_dir():
        return path.suffix.lower() == ".parquet"
    try:
        with path.open("rb") as file:
            return re.match(rb"PAR1[\x00-\x1f]", file.read(5)) is not None
    except OSError:
        return False


def _tidied(cells: pd.Series) -> pd.Series:
    plain = cells.astype("str").fillna("").str.strip().str.lower()
    plain = plain.str.replace("\N{MINUS SIGN}", "-").str.replace("[\xa0\u202f]", " ", regex=True)
    return plain.mask(plain.isin(YES), "1").mask(plain.isin(NO), "0")

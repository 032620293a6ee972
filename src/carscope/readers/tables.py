"""A table's columns, as pandas reads them and as text, numbers or dates.

A model gets a column as pandas reads it (``as_read``). Conditions, labels and groups are matched to
what people type, so they use the cells as they were written (``text``, ``words``, ``numbers``).
"""

from collections.abc import Collection, Mapping
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.dtypes import ObjectDType

from carscope.errors import InputError, unknown
from carscope.readers.layout import Cells
from carscope.util.spelling import NO, YES, canonical, folded
from carscope.util.wording import counted, listed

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
_ANY_FORM = f"(?:{'|'.join(_FORMS.values())})"


class NotNumericError(InputError):
    """A column holds something other than numbers."""


class DataTable:
    """``frame`` is indexed by the numbers that a user would look the rows up by.

    A file that has no types of its own gives ``cells`` twice, and ``frame`` then holds their text.
    ``options`` are the arguments with which pandas read them.
    """

    def __init__(
        self,
        cells: pd.DataFrame | Cells,
        name: str,
        unit: str = "row",
        options: Mapping[str, Any] | None = None,
        delimiter: str = "",
    ) -> None:
        self._has_types = isinstance(cells, pd.DataFrame)
        if isinstance(cells, pd.DataFrame):
            cells = Cells(cells.set_axis([*map(str, cells)], axis=1), cells)
        self.frame, self._typed, self._faults = cells.written, cells.typed, cells.faults
        self.name, self._unit, self._delimiter = name, unit, delimiter
        self._options = options or {}
        self._decimal = self._options.get("decimal")
        self.decimal_remedy = "Set data.decimal to '.' or ','."
        self.remarks = [*cells.remarks]
        self._spellings: dict[str, list[str]] = {}
        for column in self.frame:
            self._spellings.setdefault(folded(column), []).append(column)

    def __len__(self) -> int:
        return len(self.frame)

    def place(self, row: int) -> str:
        return f"{self.name} {self._unit} {self.frame.index[row]}"

    def has(self, name: str) -> bool:
        return folded(str(name)) in self._spellings

    def find(self, name: str) -> str:
        """Return the column's name as the table spells it."""
        alike = self._spellings.get(folded(str(name)), [])
        matches = [column for column in alike if column.strip() == str(name).strip()] or alike
        if not matches:
            raise unknown("column", name, self.frame.columns, where=f" in {self.name}")
        if len(matches) > 1:
            raise InputError(
                f"{self.name} has {len(matches)} columns called {name!r}. Rename them."
            )
        if matches[0] in self._faults:
            raise InputError(self._faults[matches[0]])
        return matches[0]

    def with_column(self, name: str, cells: pd.Series) -> "DataTable":
        frame = self.frame.assign(**{self.find(name): cells})
        return DataTable(frame, self.name, self._unit, self._options)

    def name_as_read(self, name: str) -> Any:
        """Return the name that pandas gives the column, which may keep spaces or be a number."""
        return self._by_pandas(name).name

    def holds_numbers(self, name: str) -> bool:
        """Whether pandas reads the column as numbers."""
        return pd.api.types.is_numeric_dtype(self._by_pandas(name))

    def holds_text(self, name: str) -> bool:
        """Whether it has strings, and they are not numbers or yes and no."""
        has_strings = any(isinstance(cell, str) for cell in self._by_pandas(name))
        return has_strings and self.values(name).dtype != np.float64

    def as_read(self, name: str) -> pd.Series:
        """The column as pandas gives it, with its name and type.

        Numbers that pandas leaves as text for their notation, such as 1,5 or (0.8), are converted.
        """
        cells = self._by_pandas(name)
        is_stated = self._has_types or cells.name in self._options.get("dtype", ())
        if is_stated or not isinstance(cells.dtype, pd.StringDtype | ObjectDType):
            return cells
        text = self.text(name)[cells.notna()].dropna()
        tidied = _tidied(text)
        is_number = tidied.str.fullmatch(_ANY_FORM)
        is_plain = pd.to_numeric(text.where(is_number), errors="coerce").notna()
        is_plain &= self._decimal != "," or ~text.str.contains(".", regex=False)
        if (is_number & ~is_plain).any() and (is_number | tidied.isin(MISSING)).all():
            self._refuse_codes(name, text[is_number], text[is_number & ~is_plain].iloc[0])
            return self._parsed(name).rename(cells.name)
        if len(text) and is_number.mean() > 0.5:
            for row in np.flatnonzero(cells.notna() & ~cells.index.isin(text.index[is_plain]))[:1]:
                self.remarks.append(
                    f"Column {name!r} is text, as pandas reads it, because {self.place(row)} has "
                    f"{cells.iloc[row]!r:.60}. If it holds numbers, correct or empty that cell."
                )
        elif self._delimiter and len(text) and cells.dropna().astype("str").str.match(" ").all():
            self.remarks.append(
                f"The cells of {self.name} keep the spaces after its delimiters, as in pandas. If "
                "the model was fitted without them, set data.read.skipinitialspace."
            )
        return cells

    def _refuse_codes(self, name: str, numbers: pd.Series, example: str) -> None:
        """Refuse cells such as 1,2 or (1), unless the file shows that they are numbers."""
        marks = r"\.\d" if self._delimiter in ("", ",") else r"[.,]\d"
        if not (self._decimal or numbers.str.contains(marks).any()):
            raise InputError(
                f"In column {name!r} of {self.name}, {example!r:.60} could be a number or a code. "
                f"{self.decimal_remedy} For codes, set data.read.dtype to {{{name!r}: str}}."
            )

    def as_strings(self, name: str) -> pd.Series:
        """Like ``as_read``, for a column that is known to be text, so that 007 is not 7."""
        cells = self._by_pandas(name)
        is_text = self._has_types or isinstance(cells.dtype, pd.StringDtype | pd.CategoricalDtype)
        return cells if is_text else self.text(name).mask(cells.isna()).rename(cells.name)

    def text(self, name: str) -> pd.Series:
        """Give the cells as written, without outer spaces. An empty one is missing."""
        cells = self.frame[self.find(name)].astype("str").str.strip()
        return cells.mask(cells.isin(["", *map(str.strip, self._options.get("na_values", ()))]))

    def words(self, name: str, values: Collection[str] = ()) -> pd.Series:
        """Like ``text``, but NA and the like are missing too, unless they are among ``values``."""
        cells = self.text(name)
        usual = MISSING_TEXT if self._options.get("keep_default_na", True) else ()
        marks = {*usual} - {*map(folded, values)}
        if (marked := cells.map(folded, na_action="ignore").isin(marks)).any():
            self.remarks.append(
                f"In column {name!r} of {self.name}, {listed(map(repr, cells[marked].unique()))} "
                f"is taken for an empty cell, in {counted(marked.sum(), 'row')}. If it is a value, "
                "set data.read.keep_default_na to false."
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
        """Give the cells as floats, with yes as 1, no as 0, and NaN where they are missing."""
        is_typed = self.holds_numbers(name)
        cells = self._by_pandas(name) if is_typed else self._parsed(name)
        numbers = pd.Series(cells.to_numpy(np.float64, na_value=np.nan), cells.index)
        if not is_typed or cells.dtype.kind != "f":
            return numbers
        # pandas' parser or a 32-bit type is out in the last digits, and 0.3 must not be over 0.3.
        text = self.text(name).str.replace(",", ".").where(numbers.notna())
        return text.where(text.str.fullmatch(_FORMS["."])).astype(np.float64).fillna(numbers)

    def _by_pandas(self, name: str) -> pd.Series:
        cells = self._typed.iloc[:, self.frame.columns.get_loc(self.find(name))]
        if self._delimiter and not self._decimal and cells.dtype.kind == "f":
            text = self.text(name).dropna()
            if text.str.fullmatch(_FORMS[","]).all():
                self._likely_mark(name, text)  # refuses 1.234 beside decimal commas
        return cells

    def _parsed(self, name: str) -> pd.Series:
        """Parse a column of text as numbers, in whichever notation all of it has."""
        typed = self._by_pandas(name)
        # Beside text, a sheet or record may hold true numbers, which have no notation.
        is_true = typed.astype(object).map(lambda cell: isinstance(cell, float))
        cells = _with_flags(_tidied(self.text(name).mask(typed.isna() | is_true)))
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
        digits = digits.str.replace(",", ".")
        is_whole = digits.str.fullmatch(r"-?\d{1,18}").all()
        numbers = digits.astype(np.int64 if is_whole else np.float64).reindex(cells.index)
        return numbers.fillna(typed[is_true].astype(np.float64)) if is_true.any() else numbers

    def values(self, name: str) -> pd.Series:
        """Give numbers if the column has nothing else, and otherwise text."""
        try:
            return self.numbers(name)
        except NotNumericError:
            cells = _with_flags(_tidied(self.text(name)))
            if cells[~cells.isin(MISSING)].str.fullmatch(_ANY_FORM).mean() > 0.9:
                raise  # numbers with a slip among them, which text would hide
            return self.text(name)

    def labels(self, name: str, classes: Collection[str]) -> pd.Series:
        """Read labels. Cells such as "yes", "01" or "None" stay text if they name ``classes``."""
        words = self.words(name, classes)
        known, names = words.dropna().map(folded), [*map(folded, classes)]
        are_numbers = all(text == canonical(text) and text[:1].isdecimal() for text in names)
        if names and ((known.isin(names).all() and not are_numbers) or known.isin(YES + NO).all()):
            return words
        values = self.values(name)
        return values if values.dtype == np.float64 else words

    def groups(self, name: str) -> pd.Series:
        """Read the ids of groups, with one spelling for each. Every row must have one."""
        ids = self.words(name)
        if missing := [*map(self.place, np.flatnonzero(ids.isna()).tolist())]:
            raise InputError(
                f"Column {name!r} is empty, or says NA or the like, in {len(missing):,} rows: "
                f"{listed(missing, most=4)}. Give each row a group, its own if need be."
            )
        return ids.map(canonical if self.holds_numbers(name) else folded)

    def _likely_mark(self, name: str, cells: pd.Series) -> str:
        """Choose the decimal mark of numbers such as 1,234, by what the other columns use."""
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


def _tidied(cells: pd.Series) -> pd.Series:
    """Put cells in lower case, with plain spaces, and any minus sign in front of its number."""
    plain = cells.astype("str").fillna("").str.strip().str.lower()
    plain = plain.str.replace("\N{MINUS SIGN}", "-").str.replace("[\xa0\u202f]", " ", regex=True)
    for negative in (r"^\(([\d.,' ]+)\)$", r"^([\d.,' ]*\d)-$"):  # as accountants write them
        plain = plain.str.replace(negative, r"-\1", regex=True)
    return plain


def _with_flags(cells: pd.Series) -> pd.Series:
    return cells.mask(cells.isin(YES), "1").mask(cells.isin(NO), "0")

"""Ways to divide a column's rows in two: by a value, a threshold, a part of a date or a gap."""

import warnings
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype, is_scalar

from carscope.scanning.candidates import Slice
from carscope.util.arrays import Array

FEWEST, MOST_VALUES = 5, 30  # rows a side; values of one column
QUANTILES, SPIKE = (0.05, 0.25, 0.5, 0.75, 0.95), 0.03  # the share of a number that stands alone
EMPTY = -1  # the code of an empty cell


class Division(NamedTuple):
    condition: str
    members: Array
    absent: int  # a code for each side
    present: int
    versus: str = ""
    opposite: str = ""


@dataclass(frozen=True, eq=False)
class Contrast:
    """Some rows of a column against the others, with a typical value for each side."""

    column: Any
    condition: str
    members: Array
    absent: Any
    present: Any
    versus: str = ""  # the two values that an edit sets, if the condition does not say them
    opposite: str = ""  # the condition of the other rows, where they are alike in that
    one_hot: list[Any] | None = None  # the columns that it is spread over
    private: bool = False  # its values may be one person's, so nothing quotes them

    @property
    def subject(self) -> str:
        return f"{self.column} is empty" if self.present is None else str(self.column)

    def named(self, noun: str = "column") -> str:
        return f"{column_name(self.column, noun)} {self.condition}"


def column_name(column: Any, noun: str = "column") -> str:
    return f'{noun} "{column}"' if isinstance(column, str) else f"{noun} {column}"


def has_single_values(cells: pd.Series) -> bool:
    """Whether no cell is a list, an array or the like."""
    return cells.dtype != object or all(map(is_scalar, cells))


class Column:
    """A column whose rows are codes, in the order of their values. It tries only real values."""

    def __init__(self, cells: pd.Series) -> None:
        dates = _as_dates(cells)
        self.name = _plain(cells.name)
        self.codes, self._keys = _sorted_codes(cells if dates is None else dates)
        codes, first = np.unique(self.codes, return_index=True)
        self._values = dict(zip(codes, map(_plain, cells.iloc[first]), strict=True)) | {EMPTY: None}
        is_quantity = self._keys.dtype.kind in "iufmM" or infer_dtype(self._keys) == "decimal"
        self._is_ordered = is_quantity and len(self._keys) > 2

    def slices(self, rows: Array, noun: str = "column") -> list[Slice]:
        slices = []
        for contrast in self.contrasts(rows):
            slices.append(Slice(contrast.named(noun), contrast.subject, contrast.members))
            if contrast.opposite:
                name = f"{column_name(self.name, noun)} {contrast.opposite}"
                slices.append(
                    Slice(name, contrast.subject, ~contrast.members & (self.codes != EMPTY))
                )
        return slices

    def contrasts(self, rows: Array) -> list[Contrast]:
        """List contrasts whose values and thresholds come from ``rows``, if those have any."""
        if len(np.unique(self.codes)) < 2:
            return []

        def common(divisions: Iterator[Division], *, private: bool = False) -> list[Contrast]:
            return [
                self._contrast(division, private=private)
                for division in divisions
                if FEWEST <= division.members[rows].sum() <= len(rows) - FEWEST
            ]

        seen = self.codes[rows][self.codes[rows] != EMPTY]
        contrasts = common(self._by_value(seen)) if len(seen) else []
        covered = np.bincount(seen)[seen] >= FEWEST
        if len(seen) and self._is_ordered:
            contrasts += common(self._by_threshold(seen)) + common(self._by_calendar(seen))
        elif covered.sum() < len(seen) / 2:  # such as names or identifiers
            contrasts += common(self._by_threshold(seen), private=True)
        if any(contrast.present is not None for contrast in contrasts):
            return contrasts
        return contrasts + [self._contrast(d, private=True) for d in self._by_rarity(contrasts)]

    def _contrast(self, division: Division, *, private: bool) -> Contrast:
        condition, members, absent, present, versus, opposite = division
        sides = self._values[absent], self._values[present]
        return Contrast(self.name, condition, members, *sides, versus, opposite, private=private)

    @property
    def is_dates(self) -> bool:
        return self._keys.dtype.kind == "M"

    def _versus(self, absent: int, present: int) -> str:
        return f"is {self._shown(present)} against {self._shown(absent)}"

    def _by_value(self, seen: Array) -> Iterator[Division]:
        counts = pd.Series(seen).value_counts()
        usual = _middle(seen) if self._is_ordered else counts.index[0]
        yield Division("is empty", self.codes == EMPTY, usual, EMPTY)
        if len(counts) == 2 and self._keys.dtype.kind in "biuf":
            low, high = sorted(counts.index)
            name, opposite = (f"is {self._shown(code)}" for code in (high, low))
            yield Division(name, self.codes == high, low, high, self._versus(low, high), opposite)
        elif len(counts) > 1:
            common = counts[counts >= (SPIKE * len(seen) if self._is_ordered else FEWEST)]
            for code in common.index[:MOST_VALUES]:
                # The commonest of several categories may be the odd one, so it meets the next.
                if code != usual or (not self._is_ordered and len(counts) > 2):
                    other = counts.index[1] if code == usual else usual
                    opposite = f"is {self._shown(other)}" * (len(counts) == 2)
                    about = self.codes == code, other, code, self._versus(other, code), opposite
                    yield Division(f"is {self._shown(code)}", *about)

    def _by_threshold(self, seen: Array) -> Iterator[Division]:
        limits = np.quantile(seen, QUANTILES, method="lower")
        for limit, share in dict(zip(limits, QUANTILES, strict=True)).items():
            if not (above := seen > limit).any():
                continue
            sides = _middle(seen[~above]), _middle(seen[above])
            if not self._is_ordered:
                yield Division(
                    f"is in the last {1 - share:.0%} when sorted", self.codes > limit, *sides
                )
                continue
            words = ("after", "no later than") if self.is_dates else ("over", "at most")
            name, opposite = (f"is {word} {self._shown(limit)}" for word in words)
            yield Division(name, self.codes > limit, *sides, self._versus(*sides), opposite)

    def _by_calendar(self, seen: Array) -> Iterator[Division]:
        """Divide by parts of a date, each against the nearest date that is half a cycle away."""
        if not isinstance(dates := self._keys, pd.DatetimeIndex):
            return
        cycles = [
            (dates.day_of_week, 7, "is on a {:%A}"),
            (dates.month, 12, "is in {:%B}"),
            (dates.hour, 24, "is in the hour from {:%H}:00"),
            (dates.day, 31, "is on day {:%d} of a month"),
        ]
        for places, length, condition in cycles:
            parts = places.to_numpy()
            for part in np.unique(parts[seen]):
                present = _middle(seen[parts[seen] == part])
                apart = np.minimum((parts[seen] - part) % length, (part - parts[seen]) % length)
                opposite = seen[apart == apart.max()]
                absent = opposite[abs(opposite - present).argmin()]
                members = (parts[self.codes] == part) & (self.codes != EMPTY)
                if absent != present:
                    name, other = (condition.format(dates[code]) for code in (present, absent))
                    versus = f"{name} against {other.split(' ', 2)[2]}"
                    yield Division(name, members, absent, present, versus)

    def _by_rarity(self, others: list[Contrast]) -> Iterator[Division]:
        """Divide by rare values, as an edit can set one in every row, however few rows have it."""
        usual, *rare = pd.Series(self.codes[self.codes != EMPTY]).value_counts().index
        if rare:
            yield Division("has a rare value", np.isin(self.codes, rare), usual, rare[0])
        elif not others:
            yield Division("is empty", self.codes == EMPTY, usual, EMPTY)

    def _shown(self, code: int) -> str:
        key = _plain(self._keys[code])
        if isinstance(key, float):
            return f"{key:.0f}" if 1e4 <= abs(key) < 1e12 else f"{key:.4g}"
        if isinstance(key, pd.Timestamp):
            return f"{key:%Y-%m-%d %H:%M:%S}".removesuffix(" 00:00:00")
        return f'"{key}"' if isinstance(key, str) else str(key)


def _as_dates(cells: pd.Series) -> pd.Series | None:
    """Parse dates that are objects, periods or text. A few texts are only categories."""
    if isinstance(cells.dtype, pd.PeriodDtype):
        return cells.dt.to_timestamp()
    held = infer_dtype(cells)
    if held in ("date", "datetime") or (held == "string" and cells.nunique() > MOST_VALUES):
        for reading in ({"format": "ISO8601"}, {}, {"dayfirst": True}):
            with suppress(ValueError, OverflowError), warnings.catch_warnings(action="ignore"):
                return pd.to_datetime(cells, **reading)
    return None


def _sorted_codes(cells: pd.Series) -> tuple[Array, pd.Index]:
    try:
        return cells.factorize(sort=True)
    except TypeError:  # values of several types have no order
        return cells.map(str, na_action="ignore").factorize(sort=True)


def _middle(codes: Array) -> int:
    return int(np.quantile(codes, 0.5, method="lower"))


def _plain(value: Any) -> Any:
    return value.item() if isinstance(value, np.generic) else value

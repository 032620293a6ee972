"""What a column of the audited table is: its values, and any one-hot columns that belong to it."""

import re
from typing import Any

import numpy as np
import pandas as pd

from carscope.errors import InputError, UnreadableError, unknown
from carscope.examples.arrays import Series
from carscope.examples.base import Examples
from carscope.util.arrays import Array

MOST_CATEGORIES, MOST_NUMBERS = 50, 12  # values. More numbers than that are a range
ACROSS, BETWEEN = (0, 0.1, 0.3, 0.5, 0.7, 0.9, 1), (0.03, 0.2, 0.4, 0.6, 0.8, 0.97)  # quantiles
WIDEST = 500  # numbers in a row of an array, past which it is no table
UNLIKELY = 5  # rows in which independent flags would both be set
SEPARATORS = r"[_=:.\s-]"
NONE = ""  # the value of one-hot columns that are all 0
NO_SUCH_COLUMN = (
    "The examples have no column {!r}. Pass the inputs as a DataFrame, or give the column's "
    "position in rows of numbers."
)


def table_of(source: Examples, name: Any) -> pd.DataFrame:
    """Lay the examples out as a table. ``name`` is the column that needs one, for the error."""
    table = source.as_table()
    if table is None or (isinstance(name, str) and isinstance(table.columns, pd.RangeIndex)):
        raise InputError(NO_SUCH_COLUMN.format(name))
    return table


def whole_column(table: pd.DataFrame, name: Any) -> list[Any]:
    """List the column alone, or all the one-hot columns that it is among or is the stem of."""
    if isinstance(name, list):
        for missing in (column for column in name if column not in table):
            raise unknown("column", missing, map(str, table), where=" among the model's inputs")
        return name
    if isinstance(name, int) and name not in table and -table.shape[1] <= name < 0:
        name += table.shape[1]
    for stem, columns in one_hot_groups(table).items():
        if name in columns or (name == stem and name not in table):
            return columns
    return whole_column(table, [name])


def one_hot_groups(table: pd.DataFrame) -> dict[str, list[Any]]:
    """Find the groups of one-hot columns, each under the stem of its names if it has one."""
    flags = [name for name in table if table[name].isin([0, 1]).all()]
    by_stem: dict[str, list[Any]] = {}
    for name in flags:
        for separator in re.finditer(SEPARATORS, name if isinstance(name, str) else ""):
            by_stem.setdefault(name[: separator.start()], []).append(name)
    groups: dict[str, list[Any]] = {}
    free = {*flags}
    for stem in sorted(by_stem, key=lambda start: (-len(by_stem[start]), -len(start))):
        if free >= {*by_stem[stem]} and _exclusive(table[by_stem[stem]]):
            groups[stem] = by_stem[stem]
            free -= {*by_stem[stem]}
    # With no names to go by, neighbours are a group if exactly one of them is set in every row.
    names = [*table]
    for start, first in enumerate(names):
        total, run = np.zeros(len(table)), []
        for name in names[start:]:
            if name not in free or (total := total + table[name].to_numpy(float)).max() > 1:
                break
            run.append(name)
            if total.min() == 1 and run[1:]:
                groups[f"{first} to {name}"] = run
                free -= {*run}
                break
    return groups


def _exclusive(flags: pd.DataFrame) -> bool:
    """Whether no two are ever set together, and that is no accident."""
    values = flags.to_numpy(float)
    set_in_row, shares = values.sum(axis=1), values.mean(axis=0)
    expected = len(values) * (shares.sum() ** 2 - shares @ shares) / 2
    return len(shares) > 1 and set_in_row.max() == 1 and (set_in_row.min() or expected >= UNLIKELY)


def as_category(flags: pd.DataFrame) -> pd.Series:
    """The name of the column that is set in each row, or ``NONE``."""
    values = flags.to_numpy(float)
    names = np.array([*flags, NONE], object)
    return pd.Series(names[np.where(values.any(axis=1), values.argmax(axis=1), -1)], flags.index)


def column_with(source: Examples, parts: list[Array]) -> Any:
    """Name any column whose value says which of these parts an example is in."""
    if not (source.has_columns or _are_short_rows(source)) or (table := source.as_table()) is None:
        return None
    part = np.repeat(np.arange(len(parts)), [*map(len, parts)])
    table = table.iloc[np.concatenate(parts)]
    groups = {names[0]: as_category(table[names]) for names in one_hot_groups(table).values()}
    for name, cells in (dict(table.items()) | groups).items():
        known = cells.notna().to_numpy()
        if len(np.unique(part[known])) < len(parts):  # the concept is that the cell is empty
            continue
        if is_range(cells):
            limits = cells[known].groupby(part[known]).agg(["min", "max"]).sort_values("min")
            says = (limits["max"].to_numpy()[:-1] < limits["min"].to_numpy()[1:]).all()
        else:
            spans = pd.Series(part).groupby(cells.astype(str).to_numpy()).nunique()
            says = spans.max() == 1 and len(spans) <= min(MOST_CATEGORIES, len(part) / 5)
        if says:
            return name
    return None


def _are_short_rows(source: Examples) -> bool:
    """Whether the examples are vectors that could be a table's rows. Only the first is read."""
    try:
        first = None if isinstance(source, Series) else source.as_table(np.arange(1))
    except UnreadableError:  # an empty text or a damaged file
        return False
    return first is not None and isinstance(first.columns, pd.RangeIndex) and first.size <= WIDEST


def is_range(cells: pd.Series) -> bool:
    return cells.dtype.kind in "iufM" and cells.nunique() > MOST_NUMBERS


def values_of(cells: pd.Series, quantiles: tuple[float, ...] = ACROSS) -> list[Any]:
    """List values that rows have: numbers in order, or categories from the commonest."""
    seen = cells.dropna()
    if is_range(seen):
        points = seen.quantile(quantiles, interpolation="nearest").drop_duplicates()
        if len(points) < len(quantiles):  # one number fills much of the column
            distinct = seen.drop_duplicates().quantile(quantiles, interpolation="nearest")
            points = pd.concat([points, distinct]).drop_duplicates()
        return points.sort_values().tolist()
    if seen.dtype.kind in "biufM":
        return seen.drop_duplicates().sort_values().tolist()
    counts = seen.value_counts()
    return counts.index[counts > 0][:MOST_CATEGORIES].tolist()

"""Candidates in a table: a column's values, thresholds and empty cells."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import csc_array

from carscope.edits.columns import as_category, one_hot_groups
from carscope.scanning import texts
from carscope.scanning.candidates import Candidate, Kind, Proposal
from carscope.scanning.recipes import EditRecipe
from carscope.scanning.screening import associations, forward_selection
from carscope.scanning.subject import Scanned
from carscope.util.arrays import Array

FEWEST, MOST_VALUES = 5, 30  # rows a side; values of one column
QUANTILES, SPIKE = (0.05, 0.25, 0.5, 0.75, 0.95), 0.03  # the share of a number that stands alone
SELECTED, COLUMNS, METADATA = 15, 30, 6  # contrasts, by each screening; columns; columns


@dataclass(frozen=True, eq=False)
class Contrast:
    """Some rows of a column against the others, with a typical value for each side."""

    column: Any
    condition: str
    members: Array
    absent: Any
    present: Any
    one_hot: list[Any] | None = None  # the columns that it is spread over

    @property
    def subject(self) -> str:
        return f"{self.column} is empty" if self.present is None else str(self.column)

    def named(self, noun: str = "column") -> str:
        column = f'"{self.column}"' if isinstance(self.column, str) else self.column
        return f"{noun} {column} {self.condition}"


def propose(scanned: Scanned, table: pd.DataFrame) -> Proposal:
    prose = [name for name in table if isinstance(name, str) and _is_prose(table[name])]
    worded = [texts.phrases(scanned, [*table[name].fillna("").map(str)], name) for name in prose]
    one_hot = one_hot_groups(table[[name for name in table if isinstance(name, str | int)]])
    siblings = {name for columns in one_hot.values() for name in columns}
    found = [
        replace(own, one_hot=columns)
        for stem, columns in one_hot.items()
        for own in _contrasts(as_category(table[columns]).rename(stem), scanned.proposing)
    ] + [
        own
        for name in table
        if name not in prose and name not in siblings and isinstance(name, str | int)
        for own in _contrasts(table[name], scanned.proposing)
        if isinstance(own.absent, str | int | float)  # as a spec can hold it
    ]
    features = _features(found, scanned)
    chosen = [
        found[place]
        for within in (False, True)
        for place in islice(
            forward_selection(scanned, csc_array(features), within=within), SELECTED
        )
    ]
    # A column that copies another may be the one that the model reads, and only an edit can tell.
    chosen += _best_by_subject(found, associations(scanned, features, within=False))[:COLUMNS]
    candidates = [_candidate(own) for own in dict.fromkeys(chosen)]
    traits = pd.DataFrame(features, columns=[own.named("").strip() for own in found])
    return Proposal([*candidates, *(c for own in worded for c in own.candidates)], traits)


def observed(scanned: Scanned, table: pd.DataFrame, kind: Kind) -> list[Candidate]:
    """Of columns that are not the model's inputs, and that no edit can therefore set."""
    found = [own for name in table for own in _contrasts(table[name], scanned.proposing)]
    strengths = associations(scanned, _features(found, scanned), within=True)
    return [
        Candidate(own.named(kind), kind, own.subject, members=own.members)
        for own in _best_by_subject(found, strengths)[:METADATA]
    ]


def _candidate(own: Contrast) -> Candidate:
    name = own.one_hot or own.column
    edit = EditRecipe("column", {"name": name, "absent": own.absent, "present": own.present})
    return Candidate(own.named(), Kind.COLUMN, own.subject, edit, own.members)


def _features(contrasts: list[Contrast], scanned: Scanned) -> Array:
    rows = scanned.proposing
    return np.array([own.members[rows] for own in contrasts], float).reshape(-1, len(rows)).T


def _best_by_subject(contrasts: list[Contrast], strengths: Array) -> list[Contrast]:
    best: dict[str, Contrast] = {}
    for place in np.argsort(-strengths, kind="stable"):
        best.setdefault(contrasts[place].subject, contrasts[place])
    return [*best.values()]


def _contrasts(cells: pd.Series, rows: Array) -> Iterator[Contrast]:
    """Values and thresholds come from ``rows`` alone, and each value is one that a row has."""
    seen = cells.iloc[rows].dropna()
    counts = seen.value_counts()
    if counts.empty:
        return
    is_ordered = (seen.dtype.kind in "iufM") and len(counts) > 2
    usual = _middle(seen) if is_ordered else counts.index[0]
    found = [("is empty", cells.isna(), usual, None)]
    if len(counts) == 2 and seen.dtype.kind in "biuf":
        low, high = sorted(counts.index)
        found.append((f"is {_shown(high)}", cells == high, low, high))
    elif len(counts) > 1:
        common = counts[counts >= (SPIKE * len(seen) if is_ordered else FEWEST)]
        # The commonest of several categories stands against the next, as it may be the odd one.
        is_open = not is_ordered and len(counts) > 2
        found += [
            (f"is {_shown(own)}", cells == own, counts.index[1] if own == usual else usual, own)
            for own in common.index[:MOST_VALUES]
            if own != usual or is_open
        ]
    for limit in seen.quantile(QUANTILES, interpolation="lower").unique() if is_ordered else ():
        if (above := seen > limit).any():
            sides = _middle(seen[~above]), _middle(seen[above])
            found.append((f"is over {_shown(limit)}", cells > limit, *sides))
    for condition, marked, absent, present in found:
        members = marked.fillna(False).to_numpy(bool)
        if FEWEST <= members[rows].sum() <= len(rows) - FEWEST:
            yield Contrast(_plain(cells.name), condition, members, _plain(absent), _plain(present))


def _middle(cells: pd.Series) -> Any:
    return cells.quantile(0.5, interpolation="lower")


def _plain(value: Any) -> Any:
    return value.item() if isinstance(value, np.generic) else value


def _shown(value: Any) -> str:
    value = _plain(value)
    if isinstance(value, float):
        return f"{value:.0f}" if 1e4 <= abs(value) < 1e12 else f"{value:.4g}"
    return f'"{value}"' if isinstance(value, str) else str(value)


def _is_prose(cells: pd.Series) -> bool:
    seen = cells.dropna()
    if seen.empty or not all(isinstance(cell, str) for cell in seen):
        return False
    return seen.nunique() > len(seen) / 4 and seen.map(str).str.count(r"\s").mean() >= 2

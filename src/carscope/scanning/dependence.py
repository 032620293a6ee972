"""Columns that depend on each other, so that setting one alone makes rows that cannot be."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from carscope.scanning.contrasts import MOST_VALUES, Column, Contrast
from carscope.util.arrays import Array
from carscope.util.wording import listed

CONVINCING = 10  # rows that would break a rule if the two columns were independent
NEVER, NOTABLE, BANDS, FEWEST = 0.02, 0.1, 10, 30  # of those rows; of all; of a range; rows


class Dependence:
    def __init__(self, columns: Mapping[Any, Column]) -> None:
        self._names = [*columns]
        self._codes = np.array([column.codes + 1 for column in columns.values()])
        shares = [np.bincount(codes) / len(codes) for codes in self._codes]
        self._differing = np.array([1 - share @ share for share in shares])  # two rows, by chance

    def followers(self, name: Any) -> list[Any]:
        """List the other columns whose values follow from this one's."""
        if name not in self._names:
            return []
        codes = self._codes[self._names.index(name)]
        values, first, inverse = np.unique(codes, return_index=True, return_inverse=True)
        follows = (self._codes[:, first[inverse]] == self._codes).all(axis=1)
        follows &= (len(codes) - len(values)) * self._differing >= CONVINCING
        return [self._names[n] for n in np.flatnonzero(follows) if self._names[n] != name]

    def is_twin_of_earlier(self, name: Any) -> bool:
        """Whether it says no more and no less than a column before it."""
        earlier = [
            o for o in self.followers(name) if self._names.index(o) < self._names.index(name)
        ]
        return any(name in self.followers(other) for other in earlier)

    def caveat(self, contrast: Contrast, cells: pd.Series) -> str:
        """Name the columns with values that never occur on one side of the contrast."""
        at_absent = cells.isin([contrast.absent]).to_numpy()
        sides = contrast.members, at_absent if at_absent.sum() >= FEWEST else ~contrast.members
        moved = [contrast.column, *self.followers(contrast.column)]
        impossible = {
            name: _never_on(sides[0], codes) | _never_on(sides[1], codes)
            for name, codes in zip(self._names, map(_banded, self._codes), strict=True)
            if name not in moved
        }
        names = [name for name, rows in impossible.items() if rows.mean() >= NOTABLE]
        if not names:
            return ""
        share = np.any([impossible[name] for name in names], axis=0).mean()
        columns = listed((f'"{name}"' for name in names), 4)
        return (
            f"It is tied to {columns}, which could not be moved with it. So about {share:.0%} of "
            "the pairs have a row that is unlike any example."
        )


def _banded(codes: Array) -> Array:
    return codes if codes.max() <= MOST_VALUES else codes * BANDS // (codes.max() + 1)


def _never_on(side: Array, codes: Array) -> Array:
    """Mark the rows whose value is all but absent on that side, and not by chance."""
    expected = np.bincount(codes) * side.mean()
    return ((expected >= CONVINCING) & (np.bincount(codes, side) <= NEVER * expected))[codes]

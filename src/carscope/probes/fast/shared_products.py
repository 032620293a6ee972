"""A wide layer's inner products, computed once for all the concept sets that share its examples."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from carscope.probes.fast.device_products import row_products
from carscope.probes.fast.stored_rows import StoredRows
from carscope.util.arrays import Array

# Fixed, so that the sums round alike under any memory budget.
TILE, COLUMNS = 1536, 3072
MOST_FITTED = 16_384  # examples; a tile of products is then 200 MB
FACTS = ("norm", "towards_centre", "mean", "variance")


@dataclass(frozen=True, eq=False)
class SharedProducts:
    """Inner products of every example with every fitted one, after centring both."""

    ids: Array  # ascending
    fitted: Array  # ascending
    centred: StoredRows  # (ids, fitted)
    facts: Array  # (ids, FACTS)
    centre_norm: float
    digest: str  # the same for each loading of the same products

    def __eq__(self, other: object) -> bool:
        return isinstance(other, SharedProducts) and other.digest == self.digest

    def covers(self, fitted: StoredRows) -> bool:
        return bool(np.isin(fitted.ids, self.fitted).all())

    def inner(self, a: Array, b: Array) -> Array:
        towards = self._fact(a, "towards_centre")[:, None] + self._fact(b, "towards_centre")
        return self._lookup(a, b) + towards + self.centre_norm

    def squared_distances(self, a: Array, b: Array) -> Array:
        total = self._fact(a, "norm")[:, None] + self._fact(b, "norm") - 2 * self._lookup(a, b)
        return np.where(a[:, None] == b, 0, np.maximum(total, 0))

    def moments(self, a: Array) -> Array:
        return np.column_stack([self._fact(a, "mean"), self._fact(a, "variance")])

    def _fact(self, ids: Array, name: str) -> Array:
        return self.facts[np.searchsorted(self.ids, ids), FACTS.index(name)]

    def _lookup(self, a: Array, b: Array) -> Array:
        rows, columns = self.centred[np.searchsorted(self.ids, a)], np.searchsorted(self.fitted, b)
        return np.concatenate([block.take(columns, axis=1) for block in rows.blocks()])


def centre_of(layer: StoredRows) -> Array:
    return np.full(len(layer), 1 / len(layer)) @ layer


def facts_of(layer: StoredRows, centre: Array) -> Array:
    def facts(row: Array) -> tuple[float, ...]:
        apart = row - centre
        return apart @ apart, apart @ centre, row.mean(dtype=np.float64), row.var(dtype=np.float64)

    return np.array([facts(row) for row in layer])


def tiles(count: int) -> Iterator[slice]:
    return (slice(start, start + TILE) for start in range(0, count, TILE))


def centred_products(rows: StoredRows, fitted: StoredRows, centre: Array) -> Array:
    """For at most a tile of ``rows``."""
    total = np.zeros((len(rows), len(fitted)))
    for start in range(0, len(centre), COLUMNS):
        columns = slice(start, start + COLUMNS)
        left = rows[:, columns] - centre[columns]
        for tile in tiles(len(fitted)):
            total[:, tile] += row_products(left, fitted[tile, columns] - centre[columns])
    return total

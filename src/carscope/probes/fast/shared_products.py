"""A wide layer's inner products, computed once for all the concept sets that share its examples."""

from collections.abc import Iterator

import numpy as np

from carscope.probes.fast.device_products import row_products
from carscope.probes.fast.stored_rows import StoredRows
from carscope.util.arrays import Array

# Fixed, so that the sums round alike under any memory budget.
TILE, COLUMNS = 1536, 3072
MOST_FITTED = 16_384  # examples; a tile of products is then 200 MB


def centre_of(layer: StoredRows) -> Array:
    return np.full(len(layer), 1 / len(layer)) @ layer


def facts_of(layer: StoredRows, centre: Array) -> Array:
    """Give each example's ``FACTS``, as ``SharedProducts`` holds them."""

    def facts(row: Array) -> tuple[float, ...]:
        apart = row - centre
        return apart @ apart, apart @ centre, row.mean(dtype=np.float64), row.var(dtype=np.float64)

    return np.array([facts(row) for row in layer])


def tiles(count: int) -> Iterator[slice]:
    return (slice(start, start + TILE) for start in range(0, count, TILE))


def centred_products(rows: StoredRows, fitted: StoredRows, centre: Array) -> Array:
    """Multiply at most a tile of ``rows`` with the fitted examples, after centring both."""
    total = np.zeros((len(rows), len(fitted)))
    for start in range(0, len(centre), COLUMNS):
        columns = slice(start, start + COLUMNS)
        left = rows[:, columns] - centre[columns]
        for tile in tiles(len(fitted)):
            total[:, tile] += row_products(left, fitted[tile, columns] - centre[columns])
    return total

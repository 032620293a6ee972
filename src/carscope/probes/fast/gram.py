"""Inner products and distances between examples, computed once for all probes."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np

from carscope.probes.fast.device_products import row_products
from carscope.probes.fast.stored_rows import BLOCK_VALUES, StoredRows, is_wide
from carscope.util.arrays import Array

NEGLIGIBLE = 1e-12  # of the largest eigenvalue


class Products:
    """Inner products or distances between rows ``a`` and rows ``b``, each computed when first used.

    They are accumulated in float64, a block of columns at a time, unless the layer has them stored.
    """

    def __init__(self, a: Any, b: Any) -> None:
        self._a, self._b = a, b
        shared = a.shared if isinstance(a, StoredRows) and isinstance(b, StoredRows) else None
        self._shared = shared if shared and shared == b.shared and shared.covers(b) else None

    @cached_property
    def inner(self) -> Array:
        if self._shared:
            return self._shared.inner(self._a.ids, self._b.ids)
        total = np.zeros((len(self._a), len(self._b)))
        for left, right in self._blocks(centred=False):
            total += row_products(left, right)
        return total

    @cached_property
    def squared_distances(self) -> Array:
        if self._shared:
            return self._shared.squared_distances(self._a.ids, self._b.ids)
        total = np.zeros((len(self._a), len(self._b)))
        # Uncentred, large activations would cancel in |a|² + |b|² - 2 a·b.
        for left, right in self._blocks(centred=True):
            total -= 2 * row_products(left, right)
            total += np.einsum("ij,ij->i", left, left)[:, None]
            total += np.einsum("ij,ij->i", right, right)
        if self._a is self._b:
            # Exactly zero: libsvm breaks ties on the last bit of the kernel's diagonal.
            np.fill_diagonal(total, 0)
        return np.maximum(total, 0)

    def _blocks(self, *, centred: bool) -> Iterator[tuple[Array, Array]]:
        a, b = self._a, self._b
        width = max(1, BLOCK_VALUES // max(len(a), len(b)))
        for start in range(0, a.shape[1], width):
            columns = slice(start, start + width)
            right = b[:, columns].astype(np.float64)
            centre = right.mean(axis=0) if centred else np.zeros(right.shape[1])
            right -= centre
            yield (right if a is b else a[:, columns] - centre), right


class Gram:
    """A set of examples with their inner products, shared by every probe, fold and trial."""

    def __init__(self, examples: Any) -> None:
        self.is_wide = is_wide(examples)
        self.examples: Any = examples if self.is_wide else np.asarray(examples)
        self.products = Products(self.examples, self.examples)

    def take(self, rows: Array) -> Gram:
        """Select some of the examples. Their distances are cut from those of them all."""
        part = Gram(self.examples[rows])
        part.products.squared_distances = submatrix(self.products.squared_distances, rows, rows)
        part._row_moments = self._row_moments[rows]
        return part

    @cached_property
    def span(self) -> tuple[Array, Array]:
        """The eigenvectors of the inner products, and the roots of their eigenvalues."""
        values, vectors = np.linalg.eigh(self.products.inner)
        kept = values > NEGLIGIBLE * values[-1]
        if not kept.any():  # a dead layer
            return np.zeros((len(values), 1)), np.ones(1)
        return np.ascontiguousarray(vectors[:, kept]), np.sqrt(values[kept])

    @cached_property
    def coordinates(self) -> Array:
        """The examples in an orthonormal basis of their span, or as they are if that is no wider.

        Inner products are unchanged, so an L2-penalised linear model makes the same predictions.
        """
        if self.is_wide:
            return self.span[0] * self.span[1]
        if self.examples.shape[1] <= len(self.examples):
            return self.examples
        # The R of a QR factorisation: R'R is the Gram matrix, without squaring its rounding error.
        triangle: Any = np.empty((0, len(self.examples)))
        width = max(len(self.examples), BLOCK_VALUES // len(self.examples))
        for start in range(0, self.examples.shape[1], width):
            block = self.examples[:, start : start + width].T
            triangle = np.linalg.qr(np.vstack([triangle, block]), mode="r")
        return np.ascontiguousarray(triangle.T)

    @cached_property
    def _row_moments(self) -> Array:
        if self.is_wide and self.examples.shared:
            return self.examples.shared.moments(self.examples.ids)
        step = max(1, BLOCK_VALUES // self.examples.shape[1])
        starts = range(0, len(self.examples), step)
        blocks = (np.array(self.examples[n : n + step], np.float64, order="C") for n in starts)
        return np.concatenate([np.column_stack([rows.mean(1), rows.var(1)]) for rows in blocks])

    def variance(self, rows: Array) -> float:
        """``examples[rows].var()``, without reading the examples again."""
        means, variances = self._row_moments[rows].T
        return float(variances.mean() + means.var())


def submatrix(matrix: Array, rows: Array, columns: Array) -> Array:
    # Several times faster than indexing with np.ix_, and this runs once a fold.
    return matrix.take(rows, axis=0).take(columns, axis=1)

"""Inner products between examples: the one pass over wide activations that probes need."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]

# Values held in float64 at once, per operand (32 MB).
BLOCK_VALUES = 4_000_000


@dataclass(frozen=True)
class Products:
    """Inner products of rows ``a`` with rows ``b``, taken about a common centre ``c``.

    Large activations cancel in ``|a|² + |b|² - 2 a·b``. Distances therefore come from the
    centred products, and plain inner products are rebuilt by adding the centre back.
    """

    centred: Array  # (a - c)·(b - c)
    norms_a: Array  # |a - c|²
    norms_b: Array
    shifts_a: Array  # (a - c)·c
    shifts_b: Array
    centre_norm: float  # |c|²

    @cached_property
    def inner(self) -> Array:
        return self.centred + self.shifts_a[:, None] + self.shifts_b + self.centre_norm

    @cached_property
    def squared_distances(self) -> Array:
        return np.maximum(self.norms_a[:, None] + self.norms_b - 2 * self.centred, 0)


def products(a: Array, b: Array) -> Products:
    """Multiply in float64 about the mean of ``b``, a block of columns at a time."""
    centred = np.zeros((len(a), len(b)))
    norms_a, shifts_a = np.zeros((2, len(a)))
    norms_b, shifts_b = np.zeros((2, len(b)))
    centre_norm = 0.0
    width = max(1, BLOCK_VALUES // max(len(a), len(b)))
    for start in range(0, a.shape[1], width):
        columns = slice(start, start + width)
        centre = b[:, columns].mean(axis=0, dtype=np.float64)
        right = b[:, columns] - centre
        left = right if a is b else a[:, columns] - centre
        centred += left @ right.T
        norms_a += np.einsum("ij,ij->i", left, left)
        norms_b += np.einsum("ij,ij->i", right, right)
        shifts_a += left @ centre
        shifts_b += right @ centre
        centre_norm += float(centre @ centre)
    return Products(centred, norms_a, norms_b, shifts_a, shifts_b, centre_norm)


class Gram:
    """A set of examples with their inner products, shared by every probe, fold and trial."""

    def __init__(self, examples: Array) -> None:
        self.examples = examples

    @cached_property
    def products(self) -> Products:
        return products(self.examples, self.examples)

    @cached_property
    def coordinates(self) -> Array:
        """The examples in an orthonormal basis of their span, or as they are if that is no wider.

        Inner products are unchanged, so an L2-penalised linear model makes the same predictions.
        """
        if self.examples.shape[1] <= len(self.examples):
            return self.examples.astype(np.float64)
        # The R of a QR factorisation: R'R is the Gram matrix, without squaring its rounding error.
        triangle = np.empty((0, len(self.examples)))
        width = max(len(self.examples), BLOCK_VALUES // len(self.examples))
        for start in range(0, self.examples.shape[1], width):
            block = self.examples[:, start : start + width].T
            triangle = np.linalg.qr(np.vstack([triangle, block]), mode="r")
        return np.ascontiguousarray(triangle.T)

    @cached_property
    def _row_moments(self) -> Array:
        return np.array(
            [(row.mean(dtype=np.float64), row.var(dtype=np.float64)) for row in self.examples]
        )

    def variance(self, rows: Array) -> float:
        """``examples[rows].var()``, without reading the examples again."""
        means, variances = self._row_moments[rows].T
        return float(variances.mean() + means.var())


def submatrix(matrix: Array, rows: Array, columns: Array) -> Array:
    # Several times faster than indexing with np.ix_, and this runs once a fold.
    return matrix.take(rows, axis=0).take(columns, axis=1)

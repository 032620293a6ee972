"""Rows of a matrix that stays in its files, and is read a block at a time."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, BinaryIO

import numpy as np
from numpy.lib import format as npy

from carscope.util.arrays import Array

BLOCK_VALUES = 4_000_000  # held in float64 at once, per operand (32 MB)
WIDE = 16_384  # past this many values an example, a concept set is never in memory whole
FACTS = ("norm", "towards_centre", "mean", "variance")


class Shards:
    """npy files that are one matrix when stacked.

    They are read and not mapped, as mapped pages would count towards the memory in use.
    """

    def __init__(self, openers: Sequence[Callable[[], BinaryIO]]) -> None:
        self._openers, self._offsets, counts = openers, [], []
        for opener in openers:
            with opener() as file:
                npy.read_magic(file)
                (count, self.width), _, self.dtype = npy.read_array_header_1_0(file)
                self._offsets.append(file.tell())
            counts.append(count)
        self.starts = np.cumsum([0, *counts])

    def read(self, index: Array, columns: slice) -> Array:
        first, last, _ = columns.indices(self.width)
        rows = np.empty((len(index), last - first), self.dtype)
        shards, size = np.searchsorted(self.starts, index, side="right") - 1, self.dtype.itemsize
        for shard in np.unique(shards):
            places = np.flatnonzero(shards == shard)
            local = index[places] - self.starts[shard]
            # Whole rows that follow one another, in the file and as asked for, are one read.
            joined = (np.diff(local) == 1) & (np.diff(places) == 1) & (last - first == self.width)
            edges = np.flatnonzero(np.concatenate([[True], ~joined, [True]]))
            offsets = self._offsets[shard] + (local[edges[:-1]] * self.width + first) * size
            runs = zip(
                offsets.tolist(), places[edges[:-1]].tolist(), np.diff(edges).tolist(), strict=True
            )
            with self._openers[shard]() as file:
                for offset, place, count in runs:
                    target = rows[place : place + count]
                    file.seek(offset)
                    if file.readinto(target) != target.nbytes:
                        raise OSError("A file in the store was cut short during the run")
        return rows


@dataclass(frozen=True, eq=False)
class StoredRows:
    """A lazy matrix. Indexing by rows reads nothing; ``[:, columns]`` and ``np.asarray`` read."""

    shards: Shards
    index: Array  # places in the shards
    ids: Array  # the examples' rows in the dataset
    shared: SharedProducts | None = None

    ndim = 2
    __array_ufunc__ = None  # so that arithmetic cannot read a whole layer by accident

    @classmethod
    def whole(cls, shards: Shards) -> StoredRows:
        return cls(shards, np.arange(shards.starts[-1]), np.arange(shards.starts[-1]))

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.index), self.shards.width

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.shards.dtype

    def __len__(self) -> int:
        return len(self.index)

    def __getitem__(self, which: Any) -> Any:
        if isinstance(which, tuple):
            return self.shards.read(self.index[which[0]], which[1])
        return replace(self, index=self.index[which], ids=self.ids[which])

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.asarray(self[:, :], dtype)

    def blocks(self) -> Iterator[Array]:
        step = max(1, BLOCK_VALUES // self.shards.width)
        return (self[start : start + step, :] for start in range(0, len(self), step))

    def __iter__(self) -> Iterator[Array]:
        return (row for block in self.blocks() for row in block)

    def __matmul__(self, vector: Array) -> Array:
        return np.concatenate([block @ vector for block in self.blocks()])

    def __rmatmul__(self, weights: Array) -> Array:
        total, done = np.zeros((*weights.shape[:-1], self.shards.width)), 0
        for block in self.blocks():
            total += weights[..., done : done + len(block)] @ block.astype(np.float64)
            done += len(block)
        return total


@dataclass(frozen=True, eq=False)
class Combination:
    """A direction in a wide layer, kept as weights on examples. ``np.asarray`` works it out."""

    weights: Array
    examples: StoredRows

    dtype = np.dtype(np.float32)

    @property
    def shape(self) -> tuple[int, int]:
        return 1, self.examples.shape[1]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return (self.weights[None] @ self.examples).astype(dtype or self.dtype)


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


def is_wide(examples: Any) -> bool:
    return isinstance(examples, StoredRows) and examples.shape[1] > WIDE

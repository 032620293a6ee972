"""An audit's examples, and the activations of some of them."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from carscope.arrays import Array


class Split(IntEnum):
    TRAIN = 0
    VALIDATION = 1
    TEST = 2
    CONCEPTS = 3  # if there is one, concept sets are fitted on it and not on the training split


@dataclass(frozen=True)
class Examples:
    """Labelled examples, each identified by its row."""

    values: Array  # as stored, often bytes
    full_scale: float  # the stored value that the model sees as 1
    labels: Array
    splits: Array
    classes: tuple[str, ...]

    def rows(self, split: Split) -> Array:
        return np.flatnonzero(self.splits == split)

    def inputs(self, rows: Array) -> Array:
        return self.values[rows].astype(np.float32) / np.float32(self.full_scale)


@dataclass(frozen=True)
class Activations:
    rows: Array  # ascending
    by_layer: Mapping[str, Array]  # shallowest first
    outputs: Array | None = None  # the model's logits, unless only a layer was loaded

    def positions(self, rows: Array) -> Array:
        if not np.isin(rows, self.rows).all():
            raise KeyError("These activations do not cover the rows asked for.")
        return np.searchsorted(self.rows, rows)

    def of(self, layer: str, rows: Array) -> Array:
        return self.by_layer[layer][self.positions(rows)]

    def logits(self, rows: Array) -> Array:
        assert self.outputs is not None
        return self.outputs[self.positions(rows)]

    def merged(self, other: "Activations") -> "Activations":
        if np.array_equal(self.rows, other.rows):
            return self
        rows, first = np.unique(np.concatenate([self.rows, other.rows]), return_index=True)
        by_layer = {
            n: np.concatenate([v, other.by_layer[n]])[first] for n, v in self.by_layer.items()
        }
        return Activations(
            rows,
            by_layer,
            np.concatenate([self.logits(self.rows), other.logits(other.rows)])[first],
        )

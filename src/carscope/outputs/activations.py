"""A model's stored logits and activations, for some of an audit's rows."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from carscope.util.arrays import Array


@dataclass(frozen=True)
class Activations:
    rows: Array  # ascending
    by_layer: Mapping[str, Any]  # arrays or StoredRows, shallowest first
    outputs: Any = None  # the model's logits, unless only a layer was loaded

    @property
    def deepest(self) -> str:
        return list(self.by_layer)[-1]

    def width(self, layer: str) -> int:
        return self.by_layer[layer].shape[1]

    def only(self, *layers: str) -> "Activations":
        return replace(self, by_layer={layer: self.by_layer[layer] for layer in layers})

    def view(self, layer: str, rows: Array) -> Any:
        """The rows, left in their files if they are stored. Probes and ``Gram`` take these."""
        return self.by_layer[layer][self.positions(rows)]

    def positions(self, rows: Array) -> Array:
        if not np.isin(rows, self.rows).all():
            raise KeyError("These activations do not cover the rows asked for.")
        return np.searchsorted(self.rows, rows)

    def of(self, layer: str, rows: Array) -> Array:
        return np.asarray(self.view(layer, rows))

    def logits(self, rows: Array) -> Array:
        assert self.outputs is not None
        return np.asarray(self.outputs[self.positions(rows)])

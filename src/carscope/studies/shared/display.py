"""Getting examples into the form in which the report shows them."""

import numpy as np
from torch import nn

from carscope.explain.attribution import explained_input
from carscope.pytorch.batch import Inputs
from carscope.util.arrays import Array, as_numpy

COLOURS = (1, 3)


def example_values(model: nn.Module, inputs: Inputs, row: int) -> Array:
    """The model's main input for one example."""
    batch = inputs.batch([row])
    if batch.given and isinstance(given := as_numpy(batch.given.examples), np.ndarray):
        return given[0].astype(np.float64) if given.dtype.kind in "biuf" else given[0]
    return as_numpy(explained_input(model, batch))[0]


def kind_of(inputs: Inputs, example: Array) -> str:
    """ "image", "series", "table" or "text", or "" for what cannot be drawn."""
    declared = inputs.sources[inputs.part[0]].kind
    if declared == "audio" or inputs.batch([0]).joined:
        return ""
    if example.dtype.kind != "f":
        return "text" if example.ndim == 1 else ""
    if example.ndim == 3:
        return "image" if example.shape[0] in COLOURS or example.shape[2] in COLOURS else ""
    if example.ndim == 2:
        square = min(example.shape) >= 8 and example.shape[0] == example.shape[1]
        return "image" if square and declared != "series" else "series"
    return "" if example.ndim != 1 else "series" if declared == "series" else "table"


def as_arrays(kind: str, name: str, stack: Array) -> dict[str, Array]:
    """Images as (count, colours, height, width), or series as (count, channels, time)."""
    if stack.ndim == (3 if kind == "image" else 2):
        stack = stack[:, None]
    elif kind == "image" and stack.shape[1] not in COLOURS:
        stack = np.moveaxis(stack, 3, 1)
    elif kind == "series" and stack.shape[1] > stack.shape[2]:
        stack = stack.swapaxes(1, 2)
    return {f"{kind}/{name}": stack.astype(np.float32)}


def tokens_of(model: nn.Module, inputs: Inputs, row: int) -> list[str]:
    ids = example_values(model, inputs, row).tolist()
    spell = inputs.sources[inputs.part[row]].spell
    return [str(token) for token in (spell(ids) if spell else ids)]

"""How much of a concept's effect passes through a layer, by activation patching.

An example without the concept is run with the layer's output taken from its partner with it. What
the output then lacks of the partner's own has gone round the layer.
"""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
import torch
from torch import nn

from carscope.examples.selection import Selection
from carscope.models.layers.dataflow import never_bypassed
from carscope.models.layers.pooling import ONE_POSITION, Pooled, real_positions
from carscope.models.layers.tap import Network, Tap, halves_batches, tapped
from carscope.pytorch.batch import Batch, is_among
from carscope.util.arrays import Array, as_numpy
from carscope.util.recall import Recall, afresh

FIRST_TRY = 32  # pairs; a layer that nothing goes round in these needs no more
ROUNDING = 1e-4  # of the outputs' spread


def bypassing(
    network: Network,
    inputs: Selection,
    pairs: Array,
    layers: Sequence[str],
    spread: Array,
    recall: Recall = afresh,
) -> dict[str, Array]:
    """For each layer, the part of the change that goes round it: (pairs, classes)."""

    def lacking(pairs: Array, layers: list[str]) -> dict[str, Array]:
        compute = partial(_lacking, network, inputs, pairs, layers)
        return recall(pairs.ravel(), ("patching", layers), compute) if layers else {}

    whole = [layer for layer in layers if network.pooling.get(layer) not in ONE_POSITION]
    proved = network.tried(("bypassed", *whole), partial(never_bypassed, network, inputs, whole))
    by_layer = lacking(pairs[:, :FIRST_TRY], [layer for layer in layers if layer not in proved])
    noise = ROUNDING * spread + 1e-7
    leaky = [n for n in layers if n in by_layer and not (abs(by_layer[n]) <= noise).all()]
    if pairs.shape[1] > FIRST_TRY:
        more = lacking(pairs[:, FIRST_TRY:], leaky)
        by_layer |= {layer: np.concatenate([by_layer[layer], more[layer]]) for layer in leaky}
    nothing = np.zeros((min(FIRST_TRY, pairs.shape[1]), len(spread)))
    return {layer: by_layer[layer] if layer in leaky else nothing for layer in layers}


@halves_batches
def _lacking(
    network: Network, inputs: Selection, pairs: Array, layers: Sequence[str]
) -> dict[str, Array]:
    by_layer: dict[str, Array] = {}
    with tapped(network, layers, inputs.take(pairs[0])) as tap, torch.no_grad():
        for places in _chunks(inputs, pairs, tap.batch_size):
            present, absent = (inputs.batch(rows).placed(tap.model) for rows in pairs[:, places])
            kept: dict[str, torch.Tensor] = {}
            logits = tap.visit(present, partial(_keep, tap, kept))
            whole = network.kind.responses(as_numpy(logits))
            shaped = _shaped_like(tap.model, absent, present)
            for layer in layers:
                batch = absent if network.pooling.get(layer) in ONE_POSITION else shaped
                patched = tap.visit(batch, partial(_patch, tap, layer, kept[layer]))
                rest = whole - network.kind.responses(as_numpy(patched))
                by_layer.setdefault(layer, np.empty((pairs.shape[1], rest.shape[1])))[places] = rest
    return by_layer


def _chunks(inputs: Selection, pairs: Array, size: int) -> Iterator[Array]:
    """Places among the pairs. A batch is read from one source, as each pads in its own way."""
    sources = inputs.part[pairs[0]] * len(inputs.sources) + inputs.part[pairs[1]]
    for code in np.unique(sources):
        places = np.flatnonzero(sources == code)
        yield from np.split(places, range(size, len(places), size))


def _keep(tap: Tap, kept: dict[str, torch.Tensor], layer: str, output: torch.Tensor) -> None:
    """All of the layer, or only one position if that is what the probes read."""
    pooled = _one_position(tap, layer, output)
    kept[layer] = pooled.values if pooled else output.clone()


def _patch(
    tap: Tap, wanted: str, values: torch.Tensor, layer: str, output: torch.Tensor
) -> torch.Tensor | None:
    if layer != wanted:
        return None
    pooled = _one_position(tap, layer, output)
    return pooled.moved(values - pooled.values) if pooled else values.clone()


def _one_position(tap: Tap, layer: str, output: torch.Tensor) -> Pooled | None:
    if (pooling := tap.network.pooling.get(layer)) not in ONE_POSITION:
        return None
    return Pooled(layer, output, tap.layouts[layer], pooling, tap.real[layer])


def _shaped_like(model: nn.Module, batch: Batch, like: Batch) -> Batch:
    """The batch's contents with the lengths and padding of ``like``, so that layers line up."""
    if batch.joined:
        return batch
    tensors, side = iter(batch.tensors()), like.side_inputs(model)

    def filled(tensor: torch.Tensor) -> torch.Tensor:
        contents = next(tensors, tensor)
        if is_among(tensor, side) or contents.ndim != tensor.ndim:
            return tensor
        shared = tuple(map(slice, map(min, tensor.shape, contents.shape)))
        merged = tensor.clone()
        merged[shared] = contents[shared]
        for mask in (real_positions(model, batch), real_positions(model, like)):
            if mask is not None and mask.shape in (contents.shape[:2], tensor.shape[:2]):
                padding = (~mask[shared[:2]]).to(tensor.device)
                merged[shared][padding] = tensor[shared][padding]
        return merged

    return like.map(filled)

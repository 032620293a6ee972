"""Reading the activations of named layers."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import nn

from carscope.errors import InputError, unknown
from carscope.examples.kinds import as_inputs
from carscope.models.layers.tap import Network, Tap, tapped
from carscope.pytorch.batch import Batch, Inputs
from carscope.pytorch.out_of_memory import halves_batches
from carscope.util import progress
from carscope.util.arrays import Array, as_numpy
from carscope.util.wording import listed


def activations(
    model: nn.Module,
    inputs: Any,
    layers: str | Sequence[str],
    *,
    batch_size: int = 256,
    pooling: str | Mapping[str, str] = "none",
) -> dict[str, Array]:
    """The flattened output of each named layer: ``{layer: array (examples, features)}``.

    ``inputs`` is a tensor or array with one example a row, a tuple or dict of them, a Dataset or a
    DataLoader. ``layers`` are names from ``model.named_modules()``. ``pooling`` is "none", "mean",
    "max", "first", "last" or "masked_mean", for all layers or by layer. One pass serves every
    layer, on the model's device and in evaluation mode. The model is left as it was.

    Examples
    --------
    >>> import carscope, torch
    >>> model = torch.nn.Sequential(torch.nn.Linear(4, 8), torch.nn.ReLU(), torch.nn.Linear(8, 2))
    >>> carscope.activations(model, torch.ones(5, 4), "1")["1"].shape
    (5, 8)
    """
    names = [layers] if isinstance(layers, str) else list(layers)
    network = Network(model, by_layer(pooling, names), None, batch_size)
    found = read(network, as_inputs(model, inputs), names)[0]
    return {layer: found[layer] for layer in names}


def by_layer(
    pooling: str | Mapping[str, str], layers: Sequence[str], default: str = "none"
) -> dict[str, str]:
    if not isinstance(pooling, Mapping):
        return dict.fromkeys(layers, pooling)
    for layer in pooling:
        if layer not in layers:
            raise unknown("layer", layer, layers, where=" in pooling")
    return {layer: pooling.get(layer, default) for layer in layers}


def read(network: Network, inputs: Inputs, layers: Sequence[str]) -> tuple[dict[str, Array], Array]:
    """Each layer's activations, and the logits if the network has a head."""
    found, logits = _read(network, inputs, layers)
    for layer, array in found.items():
        require_finite(array, f"activations at layer {layer!r}", inputs)
    require_finite(logits, "outputs", inputs)
    return found, logits


def widths_of(network: Network, inputs: Inputs, layers: Sequence[str]) -> dict[str, int]:
    """Any NaN is left for the full pass, which can name every example that has one."""
    found = _read(network, inputs, layers)[0]
    return {layer: found[layer].shape[1] for layer in layers}


@halves_batches
def _read(
    network: Network, inputs: Inputs, layers: Sequence[str]
) -> tuple[dict[str, Array], Array]:
    found: dict[str, Array] = {}
    outputs: dict[str, Array] = {}
    order = by_length(inputs)
    with tapped(network, layers, inputs) as tap, torch.no_grad():
        for places, batch in batches(tap, inputs.take(order)):
            rows, (logits, hidden) = order[places], tap(batch)
            for layer, values in hidden.items():
                fill(found, layer, rows, as_numpy(values), inputs)
            if network.head:
                fill(outputs, "the output", rows, as_numpy(logits), inputs)
    return found, outputs.get("the output", np.empty((len(inputs), 0)))


def by_length(inputs: Inputs) -> Array:
    """The rows, with texts of like length together, so that a batch has little padding."""
    if len(inputs) and inputs.sources[inputs.part[0]].kind == "text":
        texts = map(inputs.raw, range(len(inputs)))
        return np.argsort([len(own) if isinstance(own, str) else 0 for own in texts], kind="stable")
    return np.arange(len(inputs))


def batches(tap: Tap, inputs: Inputs) -> Iterator[tuple[Array, Batch]]:
    """Rows of ``inputs``, on the model's device and in its precision."""
    done = 0
    for rows, batch in inputs.batches(tap.batch_size):
        progress.display().advance(done, len(inputs), "examples")
        yield rows, batch.placed(tap.model)
        done += len(rows)


def require_finite(values: Array, what: str, inputs: Inputs) -> None:
    bad = np.flatnonzero(~np.isfinite(values).all(axis=tuple(range(1, values.ndim))))
    if len(bad):
        names = listed([*map(inputs.described, bad[:6].tolist()), *[""] * (len(bad) - 6)])
        raise InputError(
            f"{len(bad)} of {len(values)} examples have NaN or infinite {what}: "
            f"{names}. Check those for missing values, and the model's "
            "weights and precision."
        )


def fill(found: dict[str, Array], layer: str, rows: Array, values: Array, inputs: Inputs) -> None:
    if layer not in found:
        found[layer] = np.empty((len(inputs), values.shape[1]), values.dtype)
    if values.shape[1] != found[layer].shape[1]:
        raise InputError(
            f"Layer {layer!r} has {values.shape[1]:,} values for {inputs.described(rows[0])} and "
            f"{found[layer].shape[1]:,} for earlier examples. Give the examples one size, or set "
            "the layer's pooling to mean, masked_mean, max, first or last."
        )
    found[layer][rows] = values

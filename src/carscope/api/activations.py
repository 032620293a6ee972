"""Reading the activations of named layers."""

from collections.abc import Mapping, Sequence
from typing import Any

from torch import nn

from carscope.examples.selection import Selection
from carscope.models.pytorch import TorchModel, by_layer
from carscope.util.arrays import Array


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
    network = TorchModel.for_layers(model, by_layer(pooling, names), batch_size)
    hidden = network.run(Selection.of(network.examples(inputs)), names)[0]
    return {layer: hidden[layer] for layer in names}

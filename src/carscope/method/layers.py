"""Reading named layers of a model without changing it."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
import torch
from torch import nn

from carscope.arrays import Array
from carscope.errors import InputError, require_count, unknown
from carscope.method.probe import as_numpy


def activations(
    model: nn.Module, inputs: Any, layers: str | Sequence[str], *, batch_size: int = 256
) -> dict[str, Array]:
    """The flattened output of each named layer: ``{layer: array (examples, features)}``.

    ``inputs`` is a tensor or array with one example a row, and ``layers`` are names from
    ``model.named_modules()``. Each example goes through the model once, on the model's device and
    in evaluation mode. The model is left as it was.
    """
    found: dict[str, Array] = {}
    with tapped(model, layers) as tap, torch.no_grad():
        for rows, batch in batches(model, inputs, batch_size):
            for layer, output in tap(batch)[1].items():
                values = as_numpy(output.reshape(len(batch), -1))
                if layer not in found:
                    found[layer] = np.empty((len(inputs), values.shape[1]), values.dtype)
                found[layer][rows] = values
    for layer, values in found.items():
        require_finite(values, f"activations at layer {layer!r}")
    return found


class Tap:
    """Runs the model, and returns its output with those of the tapped layers."""

    def __init__(self, model: nn.Module, layers: Sequence[str]) -> None:
        self._model = model
        self._outputs: dict[str, list[torch.Tensor]] = {layer: [] for layer in layers}

    def __call__(self, batch: torch.Tensor) -> tuple[Any, dict[str, torch.Tensor]]:
        for outputs in self._outputs.values():
            outputs.clear()
        # A model may work in place on its input, which belongs to the caller.
        result = self._model(batch.clone())
        return result, {layer: self._only_output(layer, len(batch)) for layer in self._outputs}

    def keep(self, layer: str, _module: nn.Module, _inputs: Any, output: Any) -> torch.Tensor:
        if not isinstance(output, torch.Tensor):
            raise InputError(
                f"Layer {layer!r} returns a {type(output).__name__}, not a tensor. Name a layer "
                "before or after it that returns one tensor."
            )
        if torch.is_grad_enabled() and output.is_floating_point() and not output.requires_grad:
            output = output.detach().requires_grad_()  # everything before it is frozen
        self._outputs[layer].append(output)
        # The model continues on a copy, so an in-place ReLU cannot overwrite what was kept.
        return output.clone()

    def _only_output(self, layer: str, examples: int) -> torch.Tensor:
        outputs = self._outputs[layer]
        if len(outputs) != 1:
            raise InputError(
                f"Layer {layer!r} ran {len(outputs)} times in one forward pass. Name a layer that "
                "runs exactly once, such as the block that contains it."
            )
        if outputs[0].shape[:1] != (examples,):
            raise InputError(
                f"Layer {layer!r} gave shape {tuple(outputs[0].shape)} for {examples} examples. "
                "Name a layer whose first dimension is the batch."
            )
        return outputs[0]


@contextmanager
def tapped(model: nn.Module, layers: str | Sequence[str]) -> Iterator[Tap]:
    """Hook ``layers`` and switch to evaluation mode, for the length of the block."""
    if not isinstance(model, nn.Module):
        raise InputError(f"model must be a torch.nn.Module, not a {type(model).__name__}.")
    names = [layers] if isinstance(layers, str) else list(dict.fromkeys(layers))
    modules = dict(model.named_modules(remove_duplicate=False))
    for name in names:
        if name not in modules:
            raise unknown("layer", name, filter(None, modules))
    tap = Tap(model, names)
    with ExitStack() as restore:
        for module in model.modules():
            restore.callback(setattr, module, "training", module.training)
        model.eval()
        for name in names:
            restore.enter_context(modules[name].register_forward_hook(partial(tap.keep, name)))
        yield tap


def batches(model: nn.Module, inputs: Any, size: int) -> Iterator[tuple[slice, torch.Tensor]]:
    """Rows of ``inputs``, on the model's device and in its precision."""
    require_count("batch_size", size)
    check_inputs(inputs)
    for start in range(0, len(inputs), size):
        rows = slice(start, min(start + size, len(inputs)))
        yield rows, for_model(model, inputs[rows])


def check_inputs(inputs: Any) -> None:
    if not isinstance(inputs, torch.Tensor | np.ndarray):
        raise InputError(
            f"inputs must be a tensor or array with one example a row, not a "
            f"{type(inputs).__name__}. Stack the examples with torch.stack or numpy.stack."
        )
    if inputs.ndim == 0 or len(inputs) == 0:
        raise InputError("inputs is empty. Pass at least one example, with a batch dimension.")


def for_model(model: nn.Module, values: Any) -> torch.Tensor:
    tensor = values.detach() if torch.is_tensor(values) else torch.from_numpy(np.array(values))
    held = chain(model.parameters(), model.buffers())
    weights = next((weights for weights in held if weights.is_floating_point()), None)
    if weights is None:
        return tensor
    return tensor.to(weights.device, weights.dtype if tensor.is_floating_point() else None)


def require_finite(values: Array, what: str) -> None:
    bad = np.flatnonzero(~np.isfinite(values).reshape(len(values), -1).all(axis=1))
    if len(bad):
        raise InputError(
            f"{len(bad)} of {len(values)} examples have NaN or infinite {what} (first: row "
            f"{bad[0]}). Check those inputs, and the model's weights."
        )

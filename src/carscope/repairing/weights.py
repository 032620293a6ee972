"""Finding a model's head and last layers, and making a copy of it with other weights."""

import copy
import inspect
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from types import MethodType
from typing import Any

import safetensors.torch
import torch
from torch import nn
from torch.nn.functional import pad

from carscope.errors import InputError, user_code
from carscope.examples.selection import Selection
from carscope.models.layers.tap import Network, tapped
from carscope.pytorch.modules import unwrapped
from carscope.pytorch.precision import is_quantised
from carscope.util.arrays import Array, as_numpy

CHECKED, TOLERANCE = 8, 0.02  # examples; in probability, which allows for half precision


def trace(network: Network, inputs: Selection) -> tuple[list[str], str | None]:
    """List the modules with weights as they run, and name the head if it is one linear layer."""
    calls: list[tuple[str, nn.Module, Any]] = []

    def note(name: str, module: nn.Module, _inputs: Any, output: Any) -> None:
        calls.append((name, module, output.clone() if type(module) is nn.Linear else None))

    with tapped(network, [], inputs) as tap, ExitStack() as hooks, torch.no_grad():
        for name, module in tap.model.named_modules():
            if is_quantised(module):
                raise InputError(
                    "A quantised model cannot be refitted. Repair it before quantising."
                )
            if any(True for _ in module.parameters(recurse=False)):
                hooks.enter_context(module.register_forward_hook(partial(note, name)))
        logits = tap(inputs.trial_batch(network.trial_size).placed(tap.model))[0]
        shared = [weights for _, weights in tap.model.named_parameters(remove_duplicate=False)]
    names = [name for name, *_ in calls]
    if not names:
        raise InputError("The model has no weights to refit. Pass the module that holds them.")

    def is_head(name: str, module: nn.Module, output: Any) -> bool:
        alone = names.count(name) == 1 and sum(weights is module.weight for weights in shared) == 1
        return alone and _gives(output, logits)

    heads = [call[0] for call in calls if call[2] is not None and is_head(*call)]
    return [*dict.fromkeys(names)], heads[-1] if heads else None


def _gives(output: torch.Tensor, logits: torch.Tensor) -> bool:
    """Whether a layer's output is the logits, but for a constant in each example."""
    if output.numel() != len(logits) * output.shape[-1]:
        return False
    values = two_sided(output.reshape(len(logits), -1)).to(logits)
    if values.shape != logits.shape:
        return False
    return torch.allclose(values.softmax(dim=1), logits.softmax(dim=1), rtol=0.01, atol=1e-6)


def two_sided(logits: torch.Tensor) -> torch.Tensor:
    """Turn one logit z into (0, z), along the last axis."""
    return pad(logits, (1, 0)) if logits.shape[-1] == 1 else logits


def deep_copy(model: Any) -> Any:
    with user_code("Copying the model", "A repair needs one that copy.deepcopy can copy"):
        return copy.deepcopy(model)


def with_weights(model: nn.Module, changed: Mapping[str, Array]) -> nn.Module:
    """Copy a model with some weights changed, and no DataParallel or torch.compile wrapper."""
    with torch.inference_mode(False), torch.no_grad():
        repaired = deep_copy(unwrapped(model))
        for original, module in zip(unwrapped(model).modules(), repaired.modules(), strict=True):
            # A compiled forward is a function, which is not copied, and so runs the original.
            forward = inspect.unwrap(vars(module).get("forward", id))
            if forward == MethodType(type(original).forward, original):
                del module.forward
        for name, values in changed.items():
            repaired.get_parameter(name).copy_(torch.tensor(values))
    return repaired


def require_own_copy(network: Network, inputs: Selection) -> None:
    """Refuse a model whose copy still runs the original's layers, and so ignores its own."""

    def refuse(*_: Any) -> None:
        raise InputError(
            "A copy of the model still runs the original's layers, as it does if model.forward "
            "was replaced by another function. Pass the model with its class's own forward."
        )

    copied = replace(network, module=with_weights(network.module, {}))
    shared = {*copied.module.modules()}
    with ExitStack() as hooks:
        for module in {*network.module.modules()} - shared:
            hooks.enter_context(module.register_forward_pre_hook(refuse))
        copied.run(inputs.take(inputs.trial_rows(2)))


def loaded(network: Network, weights: bytes) -> Network:
    """Copy a network, with the weights of a file that ``saved`` wrote."""
    copied, state = with_weights(network.module, {}), safetensors.torch.load(weights)
    names = [name for name, value in copied.state_dict().items() if torch.is_tensor(value)]
    with torch.inference_mode(False):
        copied.load_state_dict({n: state[n.replace("_orig_mod.", "")] for n in names}, strict=False)
    return replace(network, module=copied)


def saved(model: nn.Module) -> bytes:
    """Write a state dict. Tied weights are written under each name, for strict loading."""
    state = {
        k.replace("_orig_mod.", ""): v for k, v in model.state_dict().items() if torch.is_tensor(v)
    }
    return safetensors.torch.save({k: v.cpu().contiguous().clone() for k, v in state.items()})


@torch.no_grad()
def head_logits(network: Network, head: str, features: Array) -> Array:
    layer: Any = network.module.get_submodule(head)
    return as_numpy(two_sided(layer(torch.tensor(features).to(layer.weight))))


def require_logits(network: Network, head: str | None, inputs: Selection, logits: Array) -> None:
    """Check on a few examples that the whole network gives the logits taken from its head."""
    tried, responses = inputs.trial_rows(CHECKED), network.kind.responses
    whole = network.run(inputs.take(tried))[1]
    if abs(responses(whole) - responses(logits[tried])).max() > TOLERANCE:
        raise InputError(
            f"With its saved weights, the model's output is not that of its layer {head!r} alone. "
            "Set repair.method to finetune."
        )

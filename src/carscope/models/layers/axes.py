"""Establishing which axis of a layer's output holds its channels."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn

from carscope.pytorch.nested import replaced, tensors_in

TRACED = 3  # modules, going back from the layer


@dataclass(frozen=True)
class ChannelCall:
    """One call of a module that says how many channels it puts out."""

    module: nn.Module
    count: int  # of its calls in the pass, up to this one
    size: int
    axis: int  # where its kind of module has them, which a subclass may change


def channel_axis(
    output: torch.Tensor, earlier: Sequence[ChannelCall], rerun: Callable[[], torch.Tensor]
) -> int | None:
    """None if it cannot be told. ``output`` has its examples first, and ``rerun`` gives it again.

    Sizes alone can mislead: an image may have as many columns as channels. So unless they are
    plain, one channel of an earlier module is changed, and the axis is that on which this shows.
    """
    if output.ndim < 3 or not earlier:
        return 1 if output.ndim > 3 else -1
    for call in reversed(earlier[-TRACED:]):
        matching = [axis for axis in range(1, output.ndim) if output.shape[axis] == call.size]
        plain = len(matching) == 1 or call.size == 1
        if call is earlier[-1] and plain and call.axis % output.ndim in matching:
            return call.axis
        with _one_channel_changed(call):
            change = (rerun() - output).float().square()
        if change.sum() > 0 and (axis := _confined_to(change)):
            return axis
    matching = [axis for axis in range(1, output.ndim) if output.shape[axis] == earlier[-1].size]
    if len(matching) == 1 or earlier[-1].size == 1:
        return next(iter(matching), 1)
    return None if matching else earlier[-1].axis


def _confined_to(change: torch.Tensor) -> int | None:
    axes = [axis for axis in range(1, change.ndim) if change.shape[axis] > 1]
    shares = {
        a: float(change.movedim(a, 0).flatten(1).sum(dim=1).max() / change.sum()) for a in axes
    }
    confined = [axis for axis, share in shares.items() if share > 0.8]
    return confined[0] if len(confined) == 1 else None


@contextmanager
def _one_channel_changed(call: ChannelCall) -> Iterator[None]:
    module, calls = call.module, 0

    def change(_module: nn.Module, _inputs: Any, output: Any) -> Any:
        nonlocal calls
        path, tensor = next(iter(tensors_in(output).items()))
        if (calls := calls + 1) != call.count or not (
            torch.is_tensor(tensor) and tensor.is_floating_point()
        ):
            return None
        changed = tensor.clone()
        changed.select(call.axis, 0).add_(3 * tensor.float().std() + 1)
        return replaced(output, path, changed)

    # A subclass may have its channels on another axis, but has one of each weight for each.
    by_channel = [n for n, w in module.named_parameters(recurse=False) if w.shape == (call.size,)]
    with ExitStack() as undo:
        if (
            by_channel
            and not type(module).__module__.startswith("torch.")
            and isinstance(module, nn.LayerNorm | nn.RMSNorm | nn.Linear)
        ):
            weights = module.get_parameter(by_channel[-1])
            undo.callback(module._parameters.__setitem__, by_channel[-1], weights)
            module._parameters[by_channel[-1]] = nn.Parameter(
                torch.cat([weights[:1] + 3, weights[1:]])
            )
        else:
            undo.enter_context(module.register_forward_hook(change, prepend=True))
        yield


def channels_of(module: nn.Module) -> tuple[int, int] | None:
    """How many channels this kind of module puts out, and on which axis."""
    if isinstance(module, nn.RNNBase):
        return (module.proj_size or module.hidden_size) * (1 + module.bidirectional), -1
    if isinstance(module, nn.LayerNorm | nn.RMSNorm):
        return module.normalized_shape[-1], -1
    first = ("out_channels", "num_features", "num_channels")
    for name in (*first, "out_features", "embedding_dim", "embed_dim"):
        if type(module).__module__.startswith("torch.nn") or not module._modules:
            size = getattr(module, name, None)
            if isinstance(size, int):
                return size, 1 if name in first else -1
    return None

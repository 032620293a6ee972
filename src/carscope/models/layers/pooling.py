"""Reducing a layer's positions (pixels, tokens, time steps) to one value a channel."""

from dataclasses import dataclass

import torch
from torch import nn

from carscope.errors import InputError
from carscope.pytorch.batch import LENGTHS, Batch
from carscope.pytorch.precision import plain, stored_like

POOLINGS = ("none", "mean", "max", "first", "last", "masked_mean")
ONE_POSITION = ("first", "last")
MASK_SOURCES = (
    "an input named attention_mask, mask, padding_mask or lengths, or an Embedding's padding_idx"
)


@dataclass(frozen=True)
class Layout:
    """Where a layer's output has its examples, and its channels once the examples are first."""

    batch_axis: int = 0
    channel_axis: int | None = -1  # None where it cannot be told


class Pooled:
    """One batch of a layer's output, as ``values`` of shape (examples, features)."""

    def __init__(
        self,
        layer: str,
        output: torch.Tensor,
        layout: Layout,
        pooling: str,
        real: torch.Tensor | None,
    ) -> None:
        self._layout, self._quantised = layout, output if output.is_quantized else None
        self._output = output = plain(output)
        # A copy, so that an in-place ReLU cannot overwrite what was read.
        precise = torch.promote_types(output.dtype, torch.float32)
        self._pooling = pooling if output.ndim > 2 else "none"
        order = torch.contiguous_format if self._pooling == "none" else torch.preserve_format
        values = output.movedim(layout.batch_axis, 0).to(precise, copy=True, memory_format=order)
        if self._pooling == "none":
            self._shape, self.values = values.shape, values.reshape(len(values), -1)
            return
        if layout.channel_axis is None:
            raise InputError(
                f"Layer {layer!r} has shape {tuple(output.shape)}, and its channels cannot be told "
                "from its positions. Set its pooling to none, or name another layer."
            )
        values = values.movedim(layout.channel_axis, -1)
        self._shape = values.shape
        values = values.flatten(1, -2)
        self._moved = _positions(layer, values, pooling, real)[..., None]
        if pooling == "max":
            self.values = values.masked_fill(~self._moved, -torch.inf).amax(dim=1)
        else:
            self.values = values.masked_fill(~self._moved, 0).sum(dim=1) / self._moved.sum(dim=1)

    def moved(self, delta: torch.Tensor) -> torch.Tensor:
        """The layer's output, changed alike at every pooled position so ``values`` gain delta."""
        if self._pooling == "none":
            spread = delta.reshape(self._shape)
        else:
            spread = (delta[:, None] * self._moved).reshape(self._shape)
            spread = spread.movedim(-1, self._layout.channel_axis or -1)
        moved = self._output + spread.movedim(0, self._layout.batch_axis).to(self._output.dtype)
        return moved if self._quantised is None else stored_like(moved, self._quantised)


def _positions(
    layer: str, values: torch.Tensor, pooling: str, real: torch.Tensor | None
) -> torch.Tensor:
    """Which positions (examples, positions) the pooling reads."""
    everywhere = torch.ones(values.shape[:2], dtype=torch.bool, device=values.device)
    if real is None or real.shape != everywhere.shape:
        if pooling == "masked_mean":
            problem = "it finds none" if real is None else f"the mask has {real.shape[1]}"
            raise InputError(
                f"masked_mean at layer {layer!r} needs a mask for its {values.shape[1]} positions, "
                f"and {problem}. A mask comes from {MASK_SOURCES}. Add one, or pool by mean."
            )
        real = everywhere
    real = real.to(values.device)
    if pooling == "mean" and not real.all():
        raise InputError(
            f"The mean at layer {layer!r} would include padding, so it would depend on the other "
            "examples in a batch. Pool by masked_mean."
        )
    if pooling not in ONE_POSITION:
        return real
    return real & (real.cumsum(dim=1) == (1 if pooling == "first" else real.sum(1, keepdim=True)))


def real_positions(model: nn.Module, batch: Batch) -> torch.Tensor | None:
    """Which positions (examples, positions) of a padded batch are not padding, if that is known."""
    inputs = {} if batch.joined else batch.named(model)
    sequences = [tensor for tensor in inputs.values() if tensor.ndim > 1]
    for name, tensor in inputs.items():
        if name.endswith("mask") and tensor.ndim == 2:
            return tensor == 0 if "pad" in name else tensor != 0
        if name in LENGTHS and tensor.ndim == 1 and sequences:
            # Channels-first series have their time last.
            steps = sequences[0].shape[1] if sequences[0].shape[1] >= tensor.max() else None
            steps = steps or sequences[0].shape[-1]
            return (torch.arange(steps, device=tensor.device) < tensor[:, None]).to(
                sequences[0].device
            )
    if sequences and sequences[0].ndim == 2 and not sequences[0].is_floating_point():
        for module in model.modules():
            if isinstance(module, nn.Embedding) and module.padding_idx is not None:
                return sequences[0] != module.padding_idx
    return None

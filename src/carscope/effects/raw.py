"""Examples as plain vectors, with no model."""

import numpy as np
import torch
from torch.nn import functional

from carscope.examples.selection import Selection
from carscope.models.base import Model
from carscope.util.arrays import Array

WIDEST = 16_384  # values an input
TOKEN_BINS = 4099  # a prime


def raw_features(model: Model, inputs: Selection, widest: int = WIDEST) -> Array:
    """Each example's inputs side by side. Tokens are counted, and large inputs averaged down."""
    shapes: list[tuple[int, ...]] = []
    vectors: dict[int, Array] = {}
    first = inputs.source()
    size = 1 if first.alone and model.has_layers else 1024 if first.bulk else 32
    for rows, source, index in inputs.chunks(size):
        tensors, real = model.raw_inputs(source, index)
        shapes = shapes or [_reduced(tuple(tensor.shape[1:]), widest) for tensor in tensors]
        parts = [_vectors(t, shape, real) for t, shape in zip(tensors, shapes, strict=True)]
        vectors.update(zip(rows, torch.cat(parts, dim=1).numpy(), strict=True))
    values = np.nan_to_num(np.stack([vectors[row] for row in range(len(inputs))]))
    varying = np.ptp(values, axis=0) > 0
    values = values[:, varying] if varying.any() else values[:, :1]
    if varying.any() and all(len(shape) < 2 for shape in shapes) and tensors[0].is_floating_point():
        spread = values.std(axis=0)
        if spread.max() > 10 * np.median(spread):  # a table whose columns have their own units
            return (values - values.mean(axis=0)) / spread
    return values


def _reduced(shape: tuple[int, ...], widest: int) -> tuple[int, ...]:
    sizes = list(shape)
    while np.prod(sizes) > widest:
        longest = int(np.argmax(sizes))
        sizes[longest] = (sizes[longest] + 1) // 2
    return tuple(sizes)


def _vectors(
    tensor: torch.Tensor, shape: tuple[int, ...], real: torch.Tensor | None
) -> torch.Tensor:
    if tensor.dtype in (torch.int32, torch.int64) and tensor.ndim == 2:
        counted = (
            real.cpu()
            if real is not None and real.shape == tensor.shape
            else torch.ones_like(tensor)
        )
        bins = torch.zeros(len(tensor), TOKEN_BINS)
        return bins.scatter_add(1, tensor.long() % TOKEN_BINS, counted.float())
    values = tensor.detach().float()
    for axis, size in enumerate(shape, start=1):
        if values.shape[axis] != size:
            turned = values.movedim(axis, -1)
            pooled = functional.adaptive_avg_pool1d(turned.reshape(-1, 1, turned.shape[-1]), size)
            values = pooled.reshape(*turned.shape[:-1], size).movedim(-1, axis)
    return values.reshape(len(values), -1)

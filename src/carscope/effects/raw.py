"""Examples as plain vectors, with no model."""

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from carscope.models.layers.pooling import real_positions
from carscope.pytorch.batch import Batch, Inputs, is_among
from carscope.util.arrays import Array

WIDEST = 16_384  # values an input
TOKEN_BINS = 4099  # a prime


def raw_features(model: nn.Module, inputs: Inputs, widest: int = WIDEST) -> Array:
    """Each example's inputs side by side. Tokens are counted, and large inputs averaged down."""
    shapes: list[tuple[int, ...]] = []
    found: dict[int, Array] = {}
    first = inputs.sources[inputs.part[0]]
    size = 1 if first.alone or inputs.batch([0]).joined else 1024 if first.bulk else 32
    for rows, batch in inputs.batches(size):
        if batch.joined:  # a graph: its size, and the mean and largest of each feature of its nodes
            nodes = batch.tensors()[0].float().cpu()
            nodes = nodes.reshape(len(nodes), -1)
            summary = torch.cat([nodes.mean(0), nodes.amax(0), torch.tensor([len(nodes)])])
            batch = Batch((summary[None],), {}, 1)
        side, real = batch.side_inputs(model), real_positions(model, batch)
        tensors = [t.cpu() for t in batch.tensors() if t.ndim and not is_among(t, side)]
        shapes = shapes or [_reduced(tuple(tensor.shape[1:]), widest) for tensor in tensors]
        parts = [_vectors(t, shape, real) for t, shape in zip(tensors, shapes, strict=True)]
        found.update(zip(rows, torch.cat(parts, dim=1).numpy(), strict=True))
    values = np.nan_to_num(np.stack([found[row] for row in range(len(inputs))]))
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

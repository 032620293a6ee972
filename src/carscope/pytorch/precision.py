"""Quantised and mixed-precision models."""

from typing import Any

import torch
from torch import nn

FULL_PRECISION = 0.01, 1e-4  # as ``rounding`` gives it


def plain(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.dequantize() if tensor.is_quantized else tensor


def stored_like(values: torch.Tensor, like: torch.Tensor) -> torch.Tensor:
    if not like.is_quantized:
        return values
    return torch.quantize_per_tensor(
        values.detach(), like.q_scale(), like.q_zero_point(), like.dtype
    )


def is_quantised(module: nn.Module) -> bool:
    """Whether this module itself keeps packed weights, which are not among its parameters."""
    return any(".quantized." in kind.__module__ for kind in type(module).__mro__)


def has_weights(module: nn.Module) -> bool:
    if is_quantised(module):
        return hasattr(module, "weight") or hasattr(module, "get_weight")
    listed = getattr(module, "weights", None)  # as a Keras layer has them
    return any(True for _ in module.parameters(recurse=False)) or (
        isinstance(listed, list) and bool(listed)
    )


def float_types(model: nn.Module) -> list[torch.dtype]:
    """The precisions of its weights, in the order of its modules."""
    for tensors in (model.parameters(), model.buffers()):
        if types := [*dict.fromkeys(t.dtype for t in tensors if t.is_floating_point())]:
            return types
    return [torch.float32] if any(map(is_quantised, model.modules())) else []


def rounding(model: nn.Module) -> tuple[float, float]:
    """How far results may differ between batches: as shares of their spread, and of their size."""
    coarse = any(dtype.itemsize < 4 for dtype in float_types(model))
    if any(map(is_quantised, model.modules())):  # a dynamic scale follows the batch's range
        return 0.1, 0.05
    return (0.1, 0.02) if coarse else FULL_PRECISION


def has_quick_arithmetic() -> bool:
    """Whether the processor computes in bfloat16 itself. Otherwise that is slower than float32."""
    has: Any = getattr(torch.cpu, "get_capabilities", dict)()
    return bool(has.get("avx512_bf16") or has.get("amx_bf16"))


def quick_arithmetic() -> torch.autocast:
    """Use bfloat16 where the processor has it. No figure is computed in it, only what to test."""
    return torch.autocast("cpu", enabled=has_quick_arithmetic())

"""A fitted region's concept density, as a differentiable function of the activations."""

from typing import Any

import numpy as np
import torch

from carscope.errors import InputError
from carscope.probes.fast.gram import Products
from carscope.probes.fast.stored_rows import StoredRows, is_wide
from carscope.probes.kernels import Kernel
from carscope.util.arrays import Array


class Density:
    """Holds the probe's examples on one device, so repeated calls do not copy them."""

    def __init__(self, kernel: Kernel, fitted: Any, weights: Array, device: torch.device) -> None:
        # MPS has no float64. Centring keeps float32 accurate enough there.
        dtype = torch.float32 if device.type == "mps" else torch.float64
        self.kernel, self.width = kernel, fitted.shape[1]
        self.weights = torch.tensor(weights, dtype=dtype, device=device)
        self.stored = fitted if is_wide(fitted) else None
        if self.stored is not None:
            return
        examples = torch.tensor(np.asarray(fitted), dtype=dtype, device=device)
        self.centre = examples.mean(dim=0) if self.kernel.radial else torch.zeros_like(examples[0])
        self.examples = examples - self.centre
        self.norms = self.examples.square().sum(dim=1)

    def __call__(self, activations: torch.Tensor) -> torch.Tensor:
        if activations.ndim < 2 or activations.shape[1:].numel() != self.width:
            raise InputError(
                f"The probe was fitted on {self.width} values an example, but these "
                f"activations have shape {tuple(activations.shape)}. Pass a batch from the layer "
                "that it was fitted on."
            )
        argument = self._argument(activations.flatten(1).to(self.weights.dtype))
        density = self.kernel(argument, torch) @ self.weights
        return density.to(torch.promote_types(activations.dtype, torch.float32))

    def _argument(self, points: torch.Tensor) -> torch.Tensor:
        if self.stored is not None:
            return _Streamed.apply(points, self.stored, self.kernel.radial)
        points = points - self.centre
        inner = points @ self.examples.T
        if not self.kernel.radial:
            return inner
        return (points.square().sum(dim=1, keepdim=True) + self.norms - 2 * inner).clamp(min=0)


class _Streamed(torch.autograd.Function):
    """Squared distances or inner products with examples that are read again for the gradient."""

    @staticmethod
    def forward(context: Any, points: torch.Tensor, examples: StoredRows, radial: bool) -> Any:
        context.save_for_backward(points)
        context.examples, context.radial = examples, radial
        products = Products(points.detach().cpu().numpy(), examples)
        return torch.from_numpy(products.squared_distances if radial else products.inner).to(points)

    @staticmethod
    def backward(context: Any, slopes: torch.Tensor) -> Any:
        (points,) = context.saved_tensors
        pulled = torch.from_numpy(slopes.cpu().numpy() @ context.examples).to(points)
        if context.radial:
            pulled = 2 * (slopes.sum(dim=1, keepdim=True) * points - pulled)
        return pulled, None, None

"""A fitted region's concept density, as a differentiable function of the activations."""

from typing import TYPE_CHECKING

import torch

from carscope.errors import InputError
from carscope.method.linear import side_weights

if TYPE_CHECKING:
    from carscope.method.car import CAR


class Density:
    """Holds the probe's examples on one device, so repeated calls do not copy them."""

    def __init__(self, probe: "CAR", device: torch.device) -> None:
        probe._check_fitted()
        # MPS has no float64. Centring keeps float32 accurate enough there.
        dtype = torch.float32 if device.type == "mps" else torch.float64
        self.kernel = probe._kernel(probe.density_gamma_)
        self.weights = torch.tensor(side_weights(probe.has_concept_), dtype=dtype, device=device)
        examples = torch.tensor(probe.examples_, dtype=dtype, device=device)
        self.centre = examples.mean(dim=0) if self.kernel.radial else torch.zeros_like(examples[0])
        self.examples = examples - self.centre
        self.norms = self.examples.square().sum(dim=1)

    def __call__(self, activations: torch.Tensor) -> torch.Tensor:
        if activations.ndim < 2 or activations.shape[1:].numel() != len(self.centre):
            raise InputError(
                f"The probe was fitted on {len(self.centre)} values an example, but these "
                f"activations have shape {tuple(activations.shape)}. Pass a batch from the layer "
                "that it was fitted on."
            )
        points = activations.flatten(1).to(self.centre.dtype) - self.centre
        argument = points @ self.examples.T
        if self.kernel.radial:
            argument = points.square().sum(dim=1, keepdim=True) + self.norms - 2 * argument
            argument = argument.clamp(min=0)
        density = self.kernel(argument, torch) @ self.weights
        return density.to(torch.promote_types(activations.dtype, torch.float32))

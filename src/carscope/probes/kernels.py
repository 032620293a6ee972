"""Kernels as functions of squared distances or inner products, for numpy and torch alike."""

from collections.abc import Callable
from dataclasses import dataclass
from types import ModuleType
from typing import Any

import numpy as np

from carscope.probes.fast.gram import Products
from carscope.util.arrays import Array


@dataclass(frozen=True)
class Kernel:
    name: str
    gamma: float
    degree: int = 3
    coef0: float = 0.0

    @property
    def radial(self) -> bool:
        return self.name in RADIAL

    def argument(self, products: Products) -> Array:
        """What this kernel is a function of."""
        return products.squared_distances if self.radial else products.inner

    def __call__(self, argument: Any, backend: ModuleType = np) -> Any:
        return FORMULAS[self.name](argument, self, backend)


def _matern(squared_distances: Any, kernel: Kernel, backend: ModuleType) -> Any:
    # Smoothness 3/2 and length scale (2 gamma)^-1/2, so gamma is on the RBF kernel's scale.
    # The floor keeps the square root's gradient finite where a point meets an example.
    scaled = backend.sqrt((6 * kernel.gamma * squared_distances).clip(min=1e-12))
    return (1 + scaled) * backend.exp(-scaled)


FORMULAS: dict[str, Callable[[Any, Kernel, ModuleType], Any]] = {
    "rbf": lambda squared, kernel, backend: backend.exp(-kernel.gamma * squared),
    "linear": lambda inner, kernel, backend: inner,
    "poly": lambda inner, kernel, backend: (kernel.gamma * inner + kernel.coef0) ** kernel.degree,
    "sigmoid": lambda inner, kernel, backend: backend.tanh(kernel.gamma * inner + kernel.coef0),
    "matern": _matern,
}
RADIAL = frozenset({"rbf", "matern"})

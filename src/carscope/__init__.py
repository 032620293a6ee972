"""Concept-based audits of PyTorch models, with Concept Activation Regions.

The names in ``__all__`` are the public interface. Every submodule is private.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from carscope.errors import CarscopeError

if TYPE_CHECKING:
    from carscope.intake.concepts import Concept
    from carscope.layer_list import layers
    from carscope.method.attribution import attribute
    from carscope.method.car import CAR
    from carscope.method.layers import activations
    from carscope.method.linear import CAV, MeanDifference
    from carscope.method.permutation import permutation_test
    from carscope.method.scores import tcar, tcav
    from carscope.notebook import audit
    from carscope.results import load

__version__ = "0.1.0"

__all__ = [
    "CAR",
    "CAV",
    "CarscopeError",
    "Concept",
    "MeanDifference",
    "activations",
    "attribute",
    "audit",
    "layers",
    "load",
    "permutation_test",
    "tcar",
    "tcav",
]

# torch and scikit-learn take seconds to import, so each name loads on first use.
_MODULES = {
    "CAR": "method.car",
    "CAV": "method.linear",
    "Concept": "intake.concepts",
    "MeanDifference": "method.linear",
    "activations": "method.layers",
    "attribute": "method.attribution",
    "audit": "notebook",
    "layers": "layer_list",
    "load": "results",
    "permutation_test": "method.permutation",
    "tcar": "method.scores",
    "tcav": "method.scores",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'carscope' has no attribute {name!r}")
    return getattr(import_module(f"carscope.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]

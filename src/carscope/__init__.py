"""Concept-based audits of models, with Concept Activation Regions.

The names in ``__all__`` are the public interface. Every other submodule is private. ``scan``
finds what a model leans on, ``audit`` proves it, and ``repair`` removes it.

Examples
--------
>>> import carscope
>>> texts = [f"Review {n}." for n in range(40)]
>>> model = lambda batch: [0.9 if "my phone" in text else 0.2 for text in batch]
>>> footer = {"footer": carscope.edits.insert("Sent from my phone.")}
>>> result = carscope.audit(model, texts, concepts=footer, studies=["verdicts"])
>>> result.verdicts[["verdict", "effect"]].round(2).values.tolist()
[['used', 0.7]]
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from carscope.errors import CarscopeError
from carscope.version import __version__ as __version__

if TYPE_CHECKING:
    from carscope import edits, scores
    from carscope.api.activations import activations
    from carscope.api.audit import audit
    from carscope.api.layers import layers
    from carscope.api.repair import repair
    from carscope.api.scan import scan
    from carscope.concepts.concept import Concept
    from carscope.explain.attribution import attribute
    from carscope.explain.scores import tcar, tcav
    from carscope.probes.car import CAR
    from carscope.probes.linear import CAV, MeanDifference
    from carscope.probes.permutation import permutation_test
    from carscope.results.loading import load

__all__ = [
    "CAR",
    "CAV",
    "CarscopeError",
    "Concept",
    "MeanDifference",
    "activations",
    "attribute",
    "audit",
    "edits",
    "layers",
    "load",
    "permutation_test",
    "repair",
    "scan",
    "scores",
    "tcar",
    "tcav",
]

# torch and scikit-learn take seconds to import, so each name loads on first use.
_MODULES = {
    "CAR": "probes.car",
    "CAV": "probes.linear",
    "Concept": "concepts.concept",
    "MeanDifference": "probes.linear",
    "activations": "api.activations",
    "attribute": "explain.attribution",
    "audit": "api.audit",
    "layers": "api.layers",
    "load": "results.loading",
    "permutation_test": "probes.permutation",
    "repair": "api.repair",
    "scan": "api.scan",
    "tcar": "explain.scores",
    "tcav": "explain.scores",
}


def __getattr__(name: str) -> Any:
    if name in ("edits", "scores"):
        return import_module(f"carscope.{name}")
    if name not in _MODULES:
        raise AttributeError(f"module 'carscope' has no attribute {name!r}")
    return getattr(import_module(f"carscope.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]

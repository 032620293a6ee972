"""How an audit's time grows with ten times the examples, concepts or width. Simulated data."""

from collections.abc import Callable
from typing import Any

import torch
from materials import Materials
from torch import nn

from carscope import audit as run_audit

BASE = {"examples": 5000, "concepts": 4, "width": 2048, "size": 100}
GROWN = ("examples", "concepts", "width")
NAMES = {
    "examples": "audited examples",
    "concepts": "concepts",
    "width": "values in the layer",
    "size": "examples a side in each concept set",
}


def audit(examples: int, concepts: int, width: int, size: int) -> Callable[[Materials], Any]:
    def side(materials: Materials) -> Callable[[], Any]:
        torch.manual_seed(0)
        model = nn.Sequential(nn.Linear(64, width), nn.ReLU(), nn.Linear(width, 5))
        inputs = torch.randn(examples, 64)
        masks = {f"feature {n}": (inputs[:, n] > 0).numpy() for n in range(concepts)}
        options = {
            "layers": ["1"],
            "studies": ["accuracy", "significance", "global", "attribution"],
            "params": {"examples": "all", "concepts.size": size},
        }
        return lambda: run_audit(model, inputs, concepts=masks, **options).notes

    return side


SIDES = {"base": audit(**BASE)} | {name: audit(**BASE | {name: 10 * BASE[name]}) for name in GROWN}

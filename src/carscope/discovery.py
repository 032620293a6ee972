"""Finding cases, studies and report sections, each of which is one file in its package."""

import keyword
import pkgutil
from dataclasses import dataclass
from importlib import import_module
from typing import Any


@dataclass(frozen=True)
class Code:
    """A function or class by its ``module:name``, so that naming it imports nothing."""

    path: str

    @property
    def module(self) -> str:
        return self.path.partition(":")[0]

    def load(self) -> Any:
        return getattr(import_module(self.module), self.path.partition(":")[2])


def members(package: str) -> dict[str, str]:
    """Command-line name to module: ``set_size.py`` is "set-size" and ``global_.py`` is "global"."""
    found = {}
    for module in pkgutil.iter_modules(import_module(package).__path__):
        if not module.name.startswith("_"):
            name = module.name[:-1] if keyword.iskeyword(module.name[:-1]) else module.name
            found[name.replace("_", "-")] = f"{package}.{module.name}"
    return found

"""Finding the cases, studies and report sections without importing them."""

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


def all_cases() -> dict[str, str]:
    return members("carscope.paper.cases", folders=True)


def all_studies() -> dict[str, str]:
    return dict(sorted((members("carscope.studies") | members("carscope.paper.studies")).items()))


def all_sections() -> dict[str, str]:
    return members("carscope.report.sections") | members("carscope.paper.sections")


def members(package: str, *, folders: bool = False) -> dict[str, str]:
    """The package's files, or else its folders, as ``{command-line name: module}``.

    ``set_size.py`` is called "set-size", and ``global_.py`` is called "global".
    """
    modules = {}
    for module in pkgutil.iter_modules(import_module(package).__path__):
        if module.ispkg == folders:
            name = module.name[:-1] if keyword.iskeyword(module.name[:-1]) else module.name
            modules[name.replace("_", "-")] = f"{package}.{module.name}"
    return modules

"""What a case provides."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from importlib import import_module
from inspect import signature
from typing import TYPE_CHECKING, Any

from carscope.errors import unknown
from carscope.readers.raw_files import Sources
from carscope.util.discovery import Code, all_cases

if TYPE_CHECKING:
    import pandas as pd

    from carscope.config.params import Params
    from carscope.paper.data import CaseData


@dataclass(frozen=True)
class Case:
    title: str
    credit: str
    # (--data, the folder for this case's downloads) -> raw files by role
    locate: Callable[..., Sources]
    # raw files -> training and test examples, and a boolean column for each concept
    read: Callable[..., tuple[CaseData, pd.DataFrame]]
    network: Code
    layers: tuple[str, ...]  # shallowest first
    concepts: Mapping[str, str]  # what each name means, for the report
    studies: tuple[str, ...]
    defaults: Mapping[str, Mapping[str, Any]]  # by profile
    settings: str = ""  # the group of parameters that only this case has
    # (examples, concepts, seed) -> the same after what is fitted on training rows, such as scaling
    finish: Callable[[CaseData, pd.DataFrame, int], tuple[CaseData, pd.DataFrame]] | None = None
    # the parameters -> the layers of the network that they choose, and more defaults
    variant: Callable[[Params], tuple[tuple[str, ...], Mapping[str, Any]]] | None = None
    # the parameters -> the last of the layers that training leaves as they are, if any does
    last_frozen: Callable[[Params], str] = lambda params: ""
    featured: tuple[str, ...] = ()  # the concepts to attribute, where all would be too many


def taken_by(function: Callable[..., Any], settings: Mapping[str, Any]) -> dict[str, Any]:
    """Pick the settings that a case's ``locate`` or ``read`` names. Only the first names paths."""
    named = signature(function).parameters
    takes_all = any(parameter.kind == parameter.VAR_KEYWORD for parameter in named.values())
    return {key: value for key, value in settings.items() if takes_all or key in named}


def case_module(name: str) -> str:
    cases = all_cases()
    if name not in cases:
        raise unknown("case", name, cases)
    return cases[name]


def find_case(name: str) -> Case:
    return import_module(case_module(name)).CASE

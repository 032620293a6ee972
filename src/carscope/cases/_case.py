"""What a case provides."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from importlib import import_module
from inspect import signature
from io import BufferedReader
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

from carscope.discovery import Code, members
from carscope.errors import InputError, unknown

if TYPE_CHECKING:
    import pandas as pd

    from carscope.examples import Examples
    from carscope.params import Params


@dataclass(frozen=True)
class SourceFile:
    """A raw data file. Cache keys see its digest and never its path."""

    path: Path
    digest: str

    @classmethod
    def at(cls, path: Path, setting: str = "--data") -> SourceFile:
        with _opened(path, setting) as file:
            return cls(path.absolute(), hashlib.file_digest(file, "sha256").hexdigest())

    def read(self) -> bytes:
        with _opened(self.path, "--data") as file:
            content = file.read()
        if hashlib.sha256(content).hexdigest() != self.digest:
            raise InputError(f"{self.path} changed during the run. Run the command again.")
        return content


class SourceFolder:
    """Many raw files, by their paths within one folder.

    It has slots so that Prefect does not send every file's name as a parameter, past its limit.
    """

    __slots__ = ("files", "path")

    def __init__(self, path: Path, files: Mapping[str, SourceFile]) -> None:
        self.path, self.files = path, files

    @classmethod
    def at(cls, path: Path, names: Iterable[str]) -> SourceFolder:
        return cls(path.absolute(), {name: SourceFile.at(path / name) for name in sorted(names)})

    @property
    def digest(self) -> str:
        listing = "".join(f"{name}\0{file.digest}" for name, file in self.files.items())
        return hashlib.sha256(listing.encode(errors="surrogateescape")).hexdigest()


Sources: TypeAlias = Mapping[str, Any]  # a SourceFile or SourceFolder for each role


@dataclass(frozen=True)
class Case:
    title: str
    credit: str
    # (--data, the folder for this case's downloads) -> raw files by role
    locate: Callable[..., Sources]
    # raw files -> training and test examples, and a boolean column for each concept
    read: Callable[..., tuple[Examples, pd.DataFrame]]
    network: Code
    layers: tuple[str, ...]  # shallowest first
    concepts: Mapping[str, str]  # what each name means, for the report
    studies: tuple[str, ...]
    defaults: Mapping[str, Mapping[str, Any]]  # by profile
    settings: str = ""  # the group of parameters that only this case has
    # (examples, concepts, seed) -> the same after what is fitted on training rows, such as scaling
    finish: Callable[[Examples, pd.DataFrame, int], tuple[Examples, pd.DataFrame]] | None = None
    # the parameters -> the layers of the network that they choose, and more defaults
    variant: Callable[[Params], tuple[tuple[str, ...], Mapping[str, Any]]] | None = None
    featured: tuple[str, ...] = ()  # the concepts to attribute, where all would be too many


def taken_by(function: Callable[..., Any], settings: Mapping[str, Any]) -> dict[str, Any]:
    """``locate`` and ``read`` get the settings that they name. Only ``locate`` names paths."""
    named = signature(function).parameters
    takes_all = any(parameter.kind == parameter.VAR_KEYWORD for parameter in named.values())
    return {key: value for key, value in settings.items() if takes_all or key in named}


def case_module(name: str) -> str:
    cases = members("carscope.cases")
    if name not in cases:
        raise unknown("case", name, cases)
    return cases[name]


def find_case(name: str) -> Case:
    return import_module(case_module(name)).CASE


@contextmanager
def _opened(path: Path, setting: str) -> Iterator[BufferedReader]:
    try:
        with path.open("rb") as file:
            yield file
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check {setting}.") from None

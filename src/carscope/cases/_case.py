"""What a case provides."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

from carscope.discovery import Code, members
from carscope.errors import InputError, unknown

if TYPE_CHECKING:
    import pandas as pd

    from carscope.examples import Examples


@dataclass(frozen=True)
class SourceFile:
    """A raw data file. Cache keys see its digest and never its path."""

    path: Path
    digest: str

    @classmethod
    def at(cls, path: Path) -> SourceFile:
        return cls(path.absolute(), hashlib.sha256(_read(path)).hexdigest())

    def read(self) -> bytes:
        content = _read(self.path)
        if hashlib.sha256(content).hexdigest() != self.digest:
            raise InputError(f"{self.path} changed during the run. Run the command again.")
        return content


@dataclass(frozen=True)
class SourceFolder:
    """Many raw files, by their paths within one folder."""

    path: Path
    files: Mapping[str, SourceFile]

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
    settings: str = ""  # the group of parameters that only this case has, which ``read`` is given
    # (examples, concepts, seed) -> the same after what is fitted on training rows, such as scaling
    finish: Callable[[Examples, pd.DataFrame, int], tuple[Examples, pd.DataFrame]] | None = None


def case_module(name: str) -> str:
    cases = members("carscope.cases")
    if name not in cases:
        raise unknown("case", name, cases)
    return cases[name]


def find_case(name: str) -> Case:
    return import_module(case_module(name)).CASE


def _read(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check --data.") from None

"""A case's raw data files, identified by their content."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from io import BufferedReader
from pathlib import Path
from typing import Any, TypeAlias

from carscope.errors import InputError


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
    """Many raw files, by their paths within one folder."""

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


@contextmanager
def _opened(path: Path, setting: str) -> Iterator[BufferedReader]:
    try:
        with path.open("rb") as file:
            yield file
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check {setting}.") from None

"""Resolving the paths in a spec, and listing the folders that they name."""

import os
import unicodedata
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from carscope.errors import InputError, unknown
from carscope.util.file_reads import note_named

MOST_FILES = 2_000_000


@dataclass(frozen=True)
class SpecFolder:
    folder: Path  # the spec's

    def path(self, written: str) -> Path:
        path = self.folder / os.path.expanduser(written)  # noqa: PTH111 (Path's can raise)
        if not os.path.exists(path):  # noqa: PTH110
            path = self.folder / written.replace("\\", "/")
        if written and not written.startswith(("/", "~")):  # those are read wherever it runs
            note_named([path])
        return path

    def existing(self, written: str, what: str) -> Path:
        path = self.path(written)
        if os.path.exists(path):  # noqa: PTH110 (Path's raises on a very long name)
            return path
        parent = next(parent for parent in path.parents if os.path.isdir(parent))  # noqa: PTH112
        missing, there = path.relative_to(parent).parts[0], sorted(p.name for p in parent.iterdir())
        hint = unknown("file or folder", missing, there, where=f" in {parent}")
        raise InputError(f"Cannot find {what}. {hint} Paths are relative to the spec.")

    def name(self, path: Path) -> str:
        """Name a file for reports, in a way that does not depend on where the project is."""
        inside = path.is_relative_to(self.folder)
        name = path.relative_to(self.folder) if inside else Path(*path.parts[-3:])
        return plain(name.as_posix())


def plain(name: str) -> str:
    """Turn a file's name into text that can be saved, even if its bytes are not UTF-8."""
    return unicodedata.normalize("NFC", os.fsencode(name).decode(errors="backslashreplace"))


def files_under(folder: Path, wanted: Callable[[str], bool]) -> tuple[list[Path], list[Path]]:
    """List the wanted files and the others, each in an order that is the same on every system."""
    files: list[Path] = []
    others: list[Path] = []

    def refuse(error: OSError) -> None:
        raise InputError(f"Cannot list {error.filename}: {error.strerror}. Check the folder.")

    for parent, children, names in os.walk(folder, onerror=refuse, followlinks=True):
        here = Path(parent)
        for child in list(children):
            loops = here.resolve().is_relative_to((here / child).resolve())
            if child.startswith((".", "__MACOSX", "@eaDir")) or loops:
                children.remove(child)
                others.append(here / child)
        for name in names:
            (files if wanted(name) and not name.startswith(".") else others).append(here / name)
        if len(files) + len(others) > MOST_FILES:
            raise InputError(f"{folder} holds over {MOST_FILES:,} files. Name a smaller folder.")

    def order(path: Path) -> tuple[str, str]:
        return plain(str(path.with_suffix(""))), path.suffix.lower()

    note_named(files)
    return sorted(files, key=order), sorted(others, key=order)

"""Finding and calling the functions that a spec names."""

import importlib
import sys
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import Any

from carscope.errors import InputError, unknown, user_code
from carscope.specs.paths import SpecFolder
from carscope.util.files import is_installed


class _SourceLoader(SourceFileLoader):
    def path_stats(self, path: str) -> Any:
        raise OSError  # with no time and size to compare, no bytecode is read or written


class _FromSource:
    """Finds the user's own modules. Their bytecode can outlive an edit that keeps size and time."""

    @staticmethod
    def find_spec(name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path)
        if not (spec and spec.origin and type(spec.loader) is SourceFileLoader):
            return None
        if is_installed(spec.origin) or name.partition(".")[0] == "carscope":
            return None
        spec.loader = _SourceLoader(name, spec.origin)
        return spec


def find_function(written: str, what: str, paths: SpecFolder) -> Any:
    if _FromSource not in sys.meta_path:
        sys.meta_path.insert(sys.meta_path.index(PathFinder), _FromSource)
    where, _, name = written.rpartition(":")
    if not where or not name:
        raise InputError(f"{what} is {written!r}. Write file.py:function or module:function.")
    with user_code(f"Importing {where}"):
        if where.lower().endswith(".py"):
            target: Any = _import_file(paths.existing(where, what))
        else:
            _search_too(paths.folder)
            target = importlib.import_module(where)
    for part in name.split("."):
        if not hasattr(target, part):
            known = [n for n, value in vars(target).items() if callable(value) and n[0] != "_"]
            raise unknown("function", part, known, where=f" in {where}")
        target = getattr(target, part)
    if not callable(target):
        raise InputError(f"{what} names a {type(target).__name__}. Name a function or a class.")
    return target


def _import_file(path: Path) -> ModuleType:
    """Import a file afresh each time, under another name if a module already has its name."""
    _search_too(path.parent)  # for the files beside it
    taken = getattr(sys.modules.get(path.stem), "__file__", str(path)) != str(path)
    module = ModuleType(f"carscope_user_{path.stem}" if taken else path.stem)
    module.__file__ = str(path)
    sys.modules[module.__name__] = module
    exec(compile(path.read_bytes(), str(path), "exec"), vars(module))
    return module


def _search_too(folder: Path) -> None:
    if str(folder) not in sys.path:
        sys.path.append(str(folder))  # last, so that a stray numpy.py hides nothing

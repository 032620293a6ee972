"""Recording which files a spec names, and which its model and code read.

Cache keys, stored results and a deployment's upload all rest on this one record. Python's audit
hook shows every file that Python opens. Compiled libraries open theirs unseen, so while a user's
model is built or run, a path that one package passes to another counts as read too.
"""

import os
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cache
from importlib.util import source_from_cache
from inspect import CO_OPTIMIZED, currentframe
from pathlib import Path
from types import FrameType
from typing import Any

from carscope.util.files import digest_of, is_installed
from carscope.util.model_files import files_of_model

# carscope's code has its own digest, and a device or /proc is not a file with one content.
UNRECORDED = (f"{Path(__file__).parent.parent}{os.sep}", "/proc/", "/sys/", "/dev/")
EXISTENCE_TESTS = ("exists", "isfile", "is_file")
LONGEST_PATH = 4096


@dataclass
class FileReads:
    """The files read for one spec, by absolute path. One that is missing has the digest None."""

    folder: Path  # the spec's
    has_user_model: bool = False  # its code is the user's, and may read anything
    named: set[Path] = field(default_factory=set)  # by the spec, or by its tables and folders
    opened: set[Path] = field(default_factory=set)  # by anything, carscope included
    by_code: dict[Path, str | None] = field(default_factory=dict)  # the user's, or the model's
    by_model: set[Path] = field(default_factory=set)  # the part of those that the model read
    _written: set[Path] = field(default_factory=set)
    _passed: set[str] = field(default_factory=set)
    _in_key: set[Path] = field(default_factory=set)
    _inherited: dict[str, str | None] = field(default_factory=dict)
    _digests: dict[Path, str | None] = field(default_factory=dict)

    def add(self, files: Iterable[Path], *, by_model: bool = True) -> None:
        for file in files:
            if (file := absolute(file)) not in self._written and _is_recorded(file):
                self.by_code[file] = self._digest(file)
                self.by_model.update([file] * by_model)

    def for_key(self) -> list[str]:
        """Return digests of what the model has read so far. Results need not list those files."""
        self._in_key |= {file for file in self.by_model if self.by_code[file]}
        return sorted({self.by_code[file] or "" for file in self._in_key})

    def dependencies(self) -> dict[str, str | None]:
        """Return the other files that a result may depend on, by names that outlast a move."""
        return self._inherited | {
            str(self.within(file) or file): digest
            for file, digest in dict(self.by_code).items()
            if file not in self._in_key
        }

    def are_unchanged(self, dependencies: Mapping[str, str | None]) -> bool:
        return all(self._digest(self.folder / n) == digest for n, digest in dependencies.items())

    def inherit(self, dependencies: Mapping[str, str | None]) -> None:
        """Add a stored result's files, as what is made from it depends on them too."""
        self._inherited |= dependencies

    def within(self, file: Path) -> Path | None:
        """Return the file's path from the spec's folder, if it is there."""
        roots = self.folder, _resolved(self.folder)
        return next((file.relative_to(root) for root in roots if file.is_relative_to(root)), None)

    def _digest(self, file: Path) -> str | None:
        if file not in self._digests:
            self._digests[file] = None  # first, as reading it comes back here
            self._digests[file] = digest_of(file) if os.path.isfile(file) else None  # noqa: PTH113
        return self._digests[file]


_recordings: list[FileReads] = []  # not a context variable, as a model may start threads
_in_model = ContextVar("in_model", default=False)
_resolved = cache(Path.resolve)


def current() -> FileReads | None:
    return _recordings[-1] if _recordings else None


@contextmanager
def recording(folder: Path) -> Iterator[FileReads]:
    """Record for the spec in ``folder``, or join the recording that already does."""
    _listen()
    reads, folder = current(), absolute(folder)
    _recordings.append(reads if reads and reads.folder == folder else FileReads(folder))
    try:
        yield _recordings[-1]
    finally:
        _recordings.pop()


@contextmanager
def model_at_work() -> Iterator[None]:
    """Count what is read in the block as read by the model, if its code is the user's."""
    if not ((reads := current()) and reads.has_user_model):
        yield
        return
    token, watches = _in_model.set(True), sys.getprofile() is None
    if watches:
        sys.setprofile(_on_call)
    try:
        yield
    finally:
        if watches:
            sys.setprofile(None)
        _in_model.reset(token)


def note_named(paths: Iterable[Path]) -> None:
    if reads := current():
        reads.named.update(map(absolute, paths))


def absolute(path: Any) -> Path:
    return Path(os.path.abspath(os.fsdecode(path)))  # noqa: PTH100 (it must not follow links)


@cache
def _listen() -> None:
    sys.addaudithook(_on_event)  # such a hook cannot be removed, so there is only ever one


def _on_event(event: str, arguments: tuple[Any, ...]) -> None:
    if event not in ("open", "sqlite3.connect") or not (reads := current()):
        return
    if not isinstance(arguments[0], str | bytes | os.PathLike):
        return
    file = absolute(arguments[0])
    if file.suffix == ".pyc":
        with suppress(ValueError):
            file = Path(source_from_cache(str(file)))
    if not _is_recorded(file):
        return
    if event == "open" and arguments[2] & (os.O_WRONLY | os.O_CREAT):
        reads._written.add(file)
        return
    reads.opened.add(file)
    if _in_model.get() or _is_asked_by_user(getattr(currentframe(), "f_back", None)):
        reads.add([file], by_model=_in_model.get())


def _is_recorded(file: Path) -> bool:
    describes_package = file.parent.suffix == ".egg-info"  # libraries look there for plug-ins
    return not (str(file).startswith(UNRECORDED) or is_installed(str(file)) or describes_package)


def _is_asked_by_user(frame: FrameType | None) -> bool:
    """Whether the nearest caller that is no library is the user's code, and not carscope's."""
    while frame and _package(frame) != "carscope":
        if _is_users(frame):
            return True
        frame = frame.f_back
    return False


def _on_call(frame: FrameType, event: str, _argument: Any) -> None:
    if event != "call" or (caller := frame.f_back) is None or frame.f_globals is caller.f_globals:
        return
    if (package := _package(frame)) in (_package(caller), "carscope") or not (reads := current()):
        return
    if package in sys.stdlib_module_names:
        if frame.f_code.co_name in EXISTENCE_TESTS and _is_users(caller):
            paths = map(absolute, _paths_passed(frame))
            reads.add(path for path in paths if not os.path.exists(path))  # noqa: PTH110
    elif not _is_users(frame):
        for path in _paths_passed(frame) - reads._passed:
            reads._passed.add(path)
            with suppress(OSError):  # a word may happen to name a forbidden folder
                reads.add(files_of_model(absolute(path)))


def _paths_passed(frame: FrameType) -> set[str]:
    """Return the arguments that could be paths, with those in ``*args`` and ``**kwargs``."""
    if not frame.f_code.co_flags & CO_OPTIMIZED:  # a module or a class, which has no arguments
        return set()
    arguments: list[Any] = []
    for value in list(frame.f_locals.values()):
        kind = type(value)  # isinstance would run the code of a proxy that is half built
        arguments += value.values() if kind is dict else value if kind is tuple else [value]
    texts = {str(value) for value in arguments if issubclass(type(value), str | Path)}
    return {text for text in texts if 0 < len(text) < LONGEST_PATH}


def _package(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__")).partition(".")[0]


def _is_users(frame: FrameType) -> bool:
    file = frame.f_code.co_filename
    return not (file.startswith("<") or is_installed(file) or _package(frame) == "carscope")

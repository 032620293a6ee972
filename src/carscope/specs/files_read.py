"""Recording the files that a user's code reads, as they shape the model that it builds."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from pathlib import Path
from typing import Any

from carscope.util.files import digest_of, is_installed

_opened: ContextVar[set[str] | None] = ContextVar("opened", default=None)


@contextmanager
def recording_reads() -> Iterator[list[str]]:
    """A list that holds, after the block, the digests of the files that Python opened to read."""
    _listen()
    digests: list[str] = []
    token = _opened.set(paths := set[str]())
    try:
        yield digests
    finally:
        _opened.reset(token)
    # Code has its own digest, and a device or /proc is not a file with one content.
    files = (
        Path(p)
        for p in paths
        if not p.endswith(".pyc") and not p.startswith(("/proc/", "/sys/", "/dev/"))
    )
    digests += sorted({digest_of(file) or "" for file in files if file.is_file()})


@cache
def _listen() -> None:
    sys.addaudithook(_note)  # such a hook cannot be removed, so there is only ever one


def _note(event: str, arguments: tuple[Any, ...]) -> None:
    if event not in ("open", "sqlite3.connect") or (paths := _opened.get()) is None:
        return
    writes = event == "open" and arguments[2] & (os.O_WRONLY | os.O_CREAT)
    if isinstance(arguments[0], str | bytes | os.PathLike) and not writes:
        path = os.path.abspath(os.fsdecode(arguments[0]))  # noqa: PTH100 (it must not touch the disk)
        if not is_installed(path):
            paths.add(path)

"""Atomic writes, file digests and file locks."""

import hashlib
import os
import secrets
import sysconfig
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from carscope.errors import InputError

PARTIAL = ".carscope-partial"
IMAGE_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM", "AVIF", "JPEG2000")


def is_image(name: str) -> bool:
    suffixes = ("jpg", "jfif", "tif", "pgm", "jp2", *map(str.lower, IMAGE_FORMATS))
    return name.lower().endswith(tuple(f".{suffix}" for suffix in suffixes))


def write_atomically(path: Path, content: bytes | Iterable[bytes]) -> None:
    with partial_in(path.parent) as partial:
        with partial.open("wb") as file:
            file.writelines([content] if isinstance(content, bytes) else content)
        partial.replace(path)


@contextmanager
def partial_in(folder: Path) -> Iterator[Path]:
    """Yield a path to write to, whose file is deleted afterwards unless it has been renamed."""
    folder.mkdir(parents=True, exist_ok=True)
    partial = folder / f".{secrets.token_hex(8)}{PARTIAL}"
    try:
        yield partial
    finally:
        partial.unlink(missing_ok=True)


def digest_of(path: Path) -> str | None:
    """The file's SHA-256, or None if it cannot be read."""
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError:
        return None


def require_writable(folder: Path, what: str, remedy: str) -> None:
    try:
        with partial_in(folder) as trial:
            trial.touch()
    except OSError as error:
        reason = "It is a file" if folder.is_file() else error.strerror
        raise InputError(f"Cannot write to the {what} {folder}: {reason}. {remedy}") from None


@contextmanager
def locked(path: Path, *, shared: bool = False, wait: bool = True) -> Iterator[int]:
    """Hold the OS's lock on a file or folder, which ends when its holder dies.

    Yields the descriptor. Without ``wait``, a lock held elsewhere raises BlockingIOError.
    """
    import fcntl  # not on Windows, where the library must still import

    path.parent.mkdir(parents=True, exist_ok=True)
    descriptor = os.open(path, os.O_RDONLY if path.is_dir() else os.O_RDWR | os.O_CREAT, 0o666)
    try:
        mode = fcntl.LOCK_SH if shared else fcntl.LOCK_EX
        fcntl.flock(descriptor, mode if wait else mode | fcntl.LOCK_NB)
        yield descriptor
    finally:
        os.close(descriptor)


def can_lock(path: Path, *, shared: bool = False) -> bool:
    with suppress(BlockingIOError), locked(path, shared=shared, wait=False):
        return True
    return False


STANDARD_LIBRARY = sysconfig.get_path("stdlib"), sysconfig.get_path("platstdlib")


def is_installed(file: str) -> bool:
    """Whether it belongs to Python or to an installed library, and not to the user's project."""
    return file.startswith(STANDARD_LIBRARY) or "-packages" in file

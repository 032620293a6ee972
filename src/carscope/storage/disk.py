"""The store on a local disk, optionally mirrored to an fsspec URL."""

import hashlib
import json
import os
import shutil
import time
from collections.abc import Callable, Container, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, suppress
from contextvars import copy_context
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO, TypeVar

from carscope.errors import CarscopeError
from carscope.storage.mirror import Mirror
from carscope.storage.store import AlreadyStored, Ref, Store
from carscope.util import file_reads
from carscope.util.files import digest_of, locked, partial_in, write_atomically

T = TypeVar("T")
LAYOUT, TRANSFERS = "v1", 8
READS = ".files-read.json"
CLOCK_TICK = 50_000_000  # nanoseconds


class DiskStore(Store):
    """``entries/<key>`` lists a task's files, and ``objects/<digest>`` holds each once.

    An entry is written last, so a killed task leaves none. Anything missing or damaged counts as
    not computed. With a ``mirror`` URL, the folder is a working copy of the store there.

    A key cannot cover a file that a model first reads in the middle of a task. So an entry also
    lists what the user's code had read by then, and holds only while those files are unchanged.
    """

    def __init__(self, folder: Path, mirror: str | None = None) -> None:
        self.folder = folder / LAYOUT
        self.mirror = Mirror(f"{mirror.rstrip('/')}/{LAYOUT}") if mirror else None
        self._checked: dict[str, tuple[int, ...]] = {}

    @classmethod
    def in_home(cls, home: Path) -> "DiskStore":
        return cls(home / "store", os.environ.get("CARSCOPE_STORE") or None)

    def get(self, key: str) -> Ref | None:
        """Return the key's files, if all are intact and what they rest on is unchanged."""
        files = self.listed(key)
        if files is None or not all(map(self.is_intact, files.values())):
            files = self._download(key)
        if files is None:
            return None
        if (reads := file_reads.current()) and not reads.are_unchanged(self._dependencies(files)):
            return None
        with suppress(OSError):
            os.utime(self._entry(key))  # for pruning by age
        return self._taken_up(key, files)

    def fetch(self, key: str) -> Ref | None:
        """Return what another machine has just put in the mirror, ignoring any local entry."""
        files = self._download(key)
        return None if files is None else self._taken_up(key, files)

    def _taken_up(self, key: str, files: dict[str, str]) -> Ref:
        if reads := file_reads.current():
            reads.inherit(self._dependencies(files))
        return Ref(files, frozenset({key})).without(READS)

    def _dependencies(self, files: dict[str, str]) -> dict[str, str | None]:
        return self.read(Ref(files), READS) if READS in files else {}

    def _download(self, key: str) -> dict[str, str] | None:
        entry = (self.mirror and self.mirror.read(f"entries/{key}")) or b""
        files = unseal(key, entry)
        if files is None or not all(_in_parallel(self._obtain, files.values())):
            return None
        write_atomically(self._entry(key), entry)
        return files

    def share(self, key: str, new: Container[str] = ()) -> None:
        """Upload an entry to the mirror, with any of its files that are missing there."""
        if self.mirror:
            _in_parallel(partial(self._send, new=new), (self.listed(key) or {}).values())
            self.mirror.upload(self._entry(key), f"entries/{key}")

    def share_files(self, digests: Iterable[str]) -> None:
        _in_parallel(self._send, digests)

    def put(self, key: str, values: Mapping[str, Any]) -> Ref:
        if (reads := file_reads.current()) and (dependencies := reads.dependencies()):
            values = {**values, READS: dependencies}
        ref = super().put(key, values)
        files = ref.files
        # Here first, so that the work is kept even if the mirror is down.
        write_atomically(self._entry(key), json.dumps([_seal(key, files), files]).encode())
        # New files are sent even if the mirror has them, which repairs any that are damaged there.
        self.share(key, {files[n] for n, v in values.items() if not isinstance(v, AlreadyStored)})
        return ref.without(READS)

    def open(self, digest: str) -> BinaryIO:
        return self.path(digest).open("rb")

    def path(self, digest: str) -> Path:
        if not self._obtain(digest):
            raise CarscopeError(
                f"{self._object(digest)} was damaged or deleted during the run. Run the command "
                "again to recompute it."
            )
        return self._object(digest)

    def free_space(self) -> tuple[float, str]:
        self.folder.mkdir(parents=True, exist_ok=True)
        remedy = "Free some ('carscope cache prune'), or put CARSCOPE_HOME on a larger disk"
        return shutil.disk_usage(self.folder).free, f"{self.folder.parent}. {remedy}"

    def listed(self, key: str) -> dict[str, str] | None:
        """Return what the key's entry lists, without checking the files."""
        try:
            return unseal(key, self._entry(key).read_bytes())
        except OSError:
            return None

    def is_intact(self, digest: str) -> bool:
        """Check the file against its digest. It is hashed again only if it may have changed."""
        try:
            facts = self._object(digest).stat()
        except OSError:
            return False
        state = facts.st_ino, facts.st_size, facts.st_ctime_ns, facts.st_mtime_ns
        now = time.time_ns()
        if self._checked.get(digest) == state:
            return True
        intact = digest_of(self._object(digest)) == digest
        # A change within one tick of the file system's clock would leave the same times.
        if intact and now - facts.st_ctime_ns > CLOCK_TICK:
            self._checked[digest] = state
        return intact

    def forget(self, key: str | None, digests: set[str]) -> None:
        """Delete an entry, and files that the caller knows no other entry to list."""
        names = [f"entries/{key}"] if key else []
        for name in names + [f"objects/{digest}" for digest in digests]:
            (self.folder / name).unlink(missing_ok=True)
            if self.mirror:
                self.mirror.delete(name)

    def lock(self, key: str, *, wait: bool = True) -> AbstractContextManager[int]:
        return locked(self.folder / "locks" / key, wait=wait)

    def in_use(self, *, alone: bool = False) -> AbstractContextManager[int]:
        """Take the lock that runs share. Pruning takes it ``alone``, or gets BlockingIOError."""
        return locked(self.folder / "in-use", shared=not alone, wait=not alone)

    def _entry(self, key: str) -> Path:
        return self.folder / "entries" / key

    def _object(self, digest: str) -> Path:
        return self.folder / "objects" / digest

    def add_file(self, chunks: Iterable[bytes], size: int) -> str:
        self.require_room(size)
        digest = hashlib.sha256()
        with partial_in(self.folder / "objects") as path:
            with path.open("wb") as file:
                for chunk in chunks:
                    digest.update(chunk)
                    file.write(chunk)
            kept = path.replace(self._object(digest.hexdigest()))
        return kept.name

    def _send(self, digest: str, new: Container[str] = ()) -> None:
        name, path = f"objects/{digest}", self.path(digest)
        if self.mirror and (digest in new or self.mirror.size(name) != path.stat().st_size):
            self.mirror.upload(path, name)

    def _obtain(self, digest: str) -> bool:
        """Download the file unless it is here and intact, and return whether it now is."""
        if (intact := self.is_intact(digest)) or self.mirror is None:
            return intact
        with partial_in(self.folder / "objects") as path:
            self.mirror.download(f"objects/{digest}", path)
            if intact := digest_of(path) == digest:
                path.replace(self._object(digest))
        return intact


def _in_parallel(transfer: Callable[[str], T], digests: Iterable[str]) -> list[T]:
    context = copy_context()  # for the display, on which an outage is noted
    with ThreadPoolExecutor(TRANSFERS) as pool:
        return list(pool.map(lambda digest: context.copy().run(transfer, digest), set(digests)))


def _seal(key: str, files: object) -> str:
    return hashlib.sha256(json.dumps([key, files]).encode()).hexdigest()


def unseal(key: str, entry: bytes) -> dict[str, str] | None:
    try:
        seal, files = json.loads(entry)
    except (ValueError, TypeError):
        return None
    return files if seal == _seal(key, files) else None

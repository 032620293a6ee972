"""Task outputs by key, with every file under its own SHA-256."""

import hashlib
import json
import os
import shutil
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

from carscope.errors import CarscopeError, InputError
from carscope.files import digest_of, locked, partial_in, write_atomically
from carscope.storage import codecs
from carscope.storage.mirror import Mirror
from carscope.storage.streams import Kept, Streamed
from carscope.wording import size_of

LAYOUT = "v1"
CHUNK, CLOCK_TICK = 2**24, 50_000_000  # bytes; nanoseconds


@dataclass(frozen=True)
class Ref:
    """Stored files, name to digest. Tasks pass these, and their keys cover only the digests."""

    files: Mapping[str, str]
    origins: frozenset[str] = field(default=frozenset(), compare=False)  # the tasks' keys

    def only(self, *names: str) -> "Ref":
        return Ref({name: self.files[name] for name in names}, self.origins)

    def without(self, name: str) -> "Ref":
        return self.only(*(other for other in self.files if other != name))

    def __or__(self, other: "Ref") -> "Ref":
        return Ref({**self.files, **other.files}, self.origins | other.origins)


class Store:
    """``entries/<key>`` lists a task's files, and ``objects/<digest>`` holds each once.

    An entry is written last, so a killed task leaves none. Anything missing or damaged counts as
    not computed. With a ``mirror`` URL, the folder is a working copy of the store there.
    """

    def __init__(self, folder: Path, mirror: str | None = None) -> None:
        self.folder = folder / LAYOUT
        self._mirror = Mirror(f"{mirror.rstrip('/')}/{LAYOUT}") if mirror else None
        self._checked: dict[str, tuple[int, ...]] = {}

    @classmethod
    def in_home(cls, home: Path) -> "Store":
        return cls(home / "store", os.environ.get("CARSCOPE_STORE") or None)

    def get(self, key: str) -> Ref | None:
        """The key's files, if every one of them is intact."""
        files = self.listed(key)
        if files is not None and all(map(self.is_intact, files.values())):
            with suppress(OSError):
                os.utime(self._entry(key))  # for pruning by age
        elif (files := self._fetch(key)) is None:
            return None
        return Ref(files, frozenset({key}))

    def put(self, key: str, values: Mapping[str, Any]) -> Ref:
        files = {}
        for name, value in values.items():
            if isinstance(value, Kept):
                files[name] = value.digest
            elif isinstance(value, Streamed):
                files[name] = self._keep(value.chunks(), value.size)
            else:
                content = codecs.encode(name, value)
                files[name] = self._keep([content], len(content))
        self._write_entry(key, json.dumps([_seal(key, files), files]).encode())
        return Ref(files, frozenset({key}))

    def read(self, ref: Ref, name: str) -> Any:
        return codecs.decode(name, self.content(ref.files[name]))

    def content(self, digest: str) -> bytes:
        with self.open(digest) as file:
            return file.read()

    def chunks(self, digest: str) -> Iterator[bytes]:
        with self.open(digest) as file:
            yield from iter(partial(file.read, CHUNK), b"")

    def open(self, digest: str) -> BinaryIO:
        if not self.is_intact(digest):
            raise CarscopeError(
                f"{self._object(digest)} was damaged or deleted during the run. Run the command "
                "again to recompute it."
            )
        return self._object(digest).open("rb")

    def free_space(self) -> tuple[float, str]:
        """In bytes, and a clause that says where, and what to do if it is too little."""
        self.folder.mkdir(parents=True, exist_ok=True)
        remedy = "Free some ('carscope cache prune'), or put CARSCOPE_HOME on a larger disk"
        return shutil.disk_usage(self.folder).free, f"{self.folder.parent}. {remedy}"

    def listed(self, key: str) -> dict[str, str] | None:
        """What the key's entry lists, without checking the files."""
        try:
            return _unseal(key, self._entry(key).read_bytes())
        except OSError:
            return None

    def is_intact(self, digest: str) -> bool:
        """A file is hashed again unless it is provably the one that this process last hashed."""
        try:
            facts = self._object(digest).stat()
        except OSError:
            return False
        state, now = (
            (facts.st_ino, facts.st_size, facts.st_ctime_ns, facts.st_mtime_ns),
            time.time_ns(),
        )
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
            if self._mirror:
                self._mirror.delete(name)

    def lock(self, key: str, *, wait: bool = True) -> AbstractContextManager[int]:
        """Held while a key is computed, so that a second run waits for it and reuses it."""
        return locked(self.folder / "locks" / key, wait=wait)

    def in_use(self, *, alone: bool = False) -> AbstractContextManager[int]:
        """Shared by every run. Pruning takes it ``alone``, or gets BlockingIOError."""
        return locked(self.folder / "in-use", shared=not alone, wait=not alone)

    def _entry(self, key: str) -> Path:
        return self.folder / "entries" / key

    def _object(self, digest: str) -> Path:
        return self.folder / "objects" / digest

    def _keep(self, chunks: Iterable[bytes], size: int) -> str:
        free, place = self.free_space()
        if size > free:
            raise InputError(f"A file of {size_of(size)} does not fit in {place}.")
        digest = hashlib.sha256()
        with partial_in(self.folder / "objects") as path:
            with path.open("wb") as file:
                for chunk in chunks:
                    digest.update(chunk)
                    file.write(chunk)
            kept = path.replace(self._object(digest.hexdigest()))
        if self._mirror:
            self._mirror.upload(kept, f"objects/{kept.name}")
        return kept.name

    def _write_entry(self, key: str, content: bytes) -> None:
        write_atomically(self._entry(key), content)
        if self._mirror:
            self._mirror.write(f"entries/{key}", content)

    def _fetch(self, key: str) -> dict[str, str] | None:
        if self._mirror is None:
            return None
        entry = self._mirror.read(f"entries/{key}") or b""
        if (files := _unseal(key, entry)) is None:
            return None
        for digest in files.values():
            if not self.is_intact(digest):
                with partial_in(self.folder / "objects") as path:
                    self._mirror.download(f"objects/{digest}", path)
                    if digest_of(path) != digest:
                        return None
                    path.replace(self._object(digest))
        write_atomically(self._entry(key), entry)
        return files


def _seal(key: str, files: object) -> str:
    return hashlib.sha256(json.dumps([key, files]).encode()).hexdigest()


def _unseal(key: str, entry: bytes) -> dict[str, str] | None:
    try:
        seal, files = json.loads(entry)
    except (ValueError, TypeError):
        return None
    return files if seal == _seal(key, files) else None

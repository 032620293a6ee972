"""Task outputs by key, with every file under its own SHA-256."""

import hashlib
import json
import os
from collections.abc import Mapping
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from carscope.errors import CarscopeError
from carscope.files import digest_of, locked, write_atomically
from carscope.storage import codecs
from carscope.storage.mirror import Mirror

LAYOUT = "v1"


@dataclass(frozen=True)
class Ref:
    """Stored files, name to digest. Tasks pass these, and their keys cover only the digests."""

    files: Mapping[str, str]
    origins: frozenset[str] = field(default=frozenset(), compare=False)  # the tasks' keys

    def only(self, *names: str) -> "Ref":
        return Ref({name: self.files[name] for name in names}, self.origins)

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
            content = codecs.encode(name, value)
            files[name] = hashlib.sha256(content).hexdigest()
            self._write(f"objects/{files[name]}", content)
        self._write(f"entries/{key}", json.dumps([_seal(key, files), files]).encode())
        return Ref(files, frozenset({key}))

    def read(self, ref: Ref, name: str) -> Any:
        return codecs.decode(name, self.content(ref.files[name]))

    def content(self, digest: str) -> bytes:
        with suppress(OSError):
            content = self._object(digest).read_bytes()
            if hashlib.sha256(content).hexdigest() == digest:
                return content
        raise CarscopeError(
            f"{self._object(digest)} was damaged or deleted during the run. Run the command "
            "again to recompute it."
        )

    def listed(self, key: str) -> dict[str, str] | None:
        """What the key's entry lists, without checking the files."""
        try:
            return _unseal(key, self._entry(key).read_bytes())
        except OSError:
            return None

    def is_intact(self, digest: str) -> bool:
        return digest_of(self._object(digest)) == digest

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

    def _write(self, name: str, content: bytes) -> None:
        write_atomically(self.folder / name, content)
        if self._mirror:
            self._mirror.write(name, content)

    def _fetch(self, key: str) -> dict[str, str] | None:
        if self._mirror is None:
            return None
        entry = self._mirror.read(f"entries/{key}") or b""
        if (files := _unseal(key, entry)) is None:
            return None
        for digest in files.values():
            if not self.is_intact(digest):
                content = self._mirror.read(f"objects/{digest}")
                if content is None or hashlib.sha256(content).hexdigest() != digest:
                    return None
                write_atomically(self._object(digest), content)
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

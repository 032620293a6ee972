"""The interface of a store, where every file is kept under its SHA-256."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from functools import partial
from typing import Any, BinaryIO

from carscope.errors import InputError
from carscope.storage import codecs
from carscope.util.wording import size_of

CHUNK = 2**24  # bytes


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


@dataclass(frozen=True)
class Streamed:
    """A value that goes into the store without being in memory whole."""

    size: int  # bytes
    chunks: Callable[[], Iterable[bytes]]


@dataclass(frozen=True)
class AlreadyStored:
    """A file that the store already has."""

    digest: str


class Store(ABC):
    """Holds the files that tasks return. ``DiskStore`` also remembers them between runs."""

    def put(self, key: str, values: Mapping[str, Any]) -> Ref:
        files = {name: self._add(name, value) for name, value in values.items()}
        return Ref(files, frozenset({key}))

    def get(self, key: str) -> Ref | None:
        """Return the files that were put under ``key``, if they are remembered and intact."""
        return None

    def lock(self, key: str, *, wait: bool = True) -> AbstractContextManager[object]:
        """Lock a key while it is computed, so that a second run waits for it and reuses it."""
        return nullcontext()

    def read(self, ref: Ref, name: str) -> Any:
        return codecs.decode(name, self.content(ref.files[name]))

    def content(self, digest: str) -> bytes:
        with self.open(digest) as file:
            return file.read()

    def chunks(self, digest: str) -> Iterator[bytes]:
        with self.open(digest) as file:
            yield from iter(partial(file.read, CHUNK), b"")

    @abstractmethod
    def open(self, digest: str) -> BinaryIO: ...

    @abstractmethod
    def free_space(self) -> tuple[float, str]:
        """Return the free bytes, and a clause that says where, and how to free more."""

    @abstractmethod
    def add_file(self, chunks: Iterable[bytes], size: int) -> str:
        """Store a file, and return its digest."""

    def require_room(self, size: int) -> None:
        free, place = self.free_space()
        if size > free:
            raise InputError(f"A file of {size_of(size)} does not fit in {place}.")

    def _add(self, name: str, value: Any) -> str:
        if isinstance(value, AlreadyStored):
            return value.digest
        if isinstance(value, Streamed):
            return self.add_file(value.chunks(), value.size)
        content = codecs.encode(name, value)
        return self.add_file([content], len(content))

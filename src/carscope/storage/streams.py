"""Values that go into the store without being in memory whole."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass


@dataclass(frozen=True)
class Streamed:
    size: int  # bytes
    chunks: Callable[[], Iterable[bytes]]


@dataclass(frozen=True)
class AlreadyStored:
    """A file that the store already has."""

    digest: str

"""Measuring the store, and freeing its disk."""

import time
from dataclasses import dataclass
from pathlib import Path

from carscope.errors import CarscopeError
from carscope.storage.disk import DiskStore


@dataclass(frozen=True)
class DiskUsage:
    entries: int
    size: int  # bytes


def usage(store: DiskStore) -> DiskUsage:
    size = sum(path.stat().st_size for path in _files(store, "objects"))
    return DiskUsage(len(_files(store, "entries")), size)


def prune(store: DiskStore, unused_days: float) -> DiskUsage:
    """Delete entries unused for that long, then files that no entry lists. Returns what went."""
    try:
        with store.in_use(alone=True):
            before, kept = usage(store), set[str]()
            for entry in _files(store, "entries"):
                files = store.listed(entry.name)
                if files is None or time.time() - entry.stat().st_mtime >= unused_days * 86400:
                    entry.unlink()
                else:
                    kept.update(files.values())
            for path in _files(store, "objects") + _files(store, "locks"):
                if path.name not in kept:
                    path.unlink()
            after = usage(store)
    except BlockingIOError:
        raise CarscopeError("A run is using the store. Prune it when that has ended.") from None
    return DiskUsage(before.entries - after.entries, before.size - after.size)


def _files(store: DiskStore, kind: str) -> list[Path]:
    return list((store.folder / kind).glob("*"))

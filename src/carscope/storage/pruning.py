"""Measuring the store, and freeing its disk."""

import time
from collections.abc import Callable, Container
from dataclasses import dataclass
from pathlib import Path

from carscope.errors import CarscopeError
from carscope.storage.disk import DiskStore, unseal
from carscope.storage.mirror import Mirror

RECHECK = 50  # deletions, between checks that no run has started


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


def prune_mirror(
    mirror: Mirror, days: float, wanted: Container[str], require_idle: Callable[[], None]
) -> DiskUsage:
    """Delete entries written that long ago, but for the ``wanted``, then files that none lists."""
    require_idle()
    before, objects = time.time() - days * 86400, mirror.files("objects")
    old, kept = [], set[str]()
    for key, (_, written) in mirror.files("entries").items():
        if written < before and key not in wanted:
            old.append(f"entries/{key}")
        else:
            kept.update((unseal(key, mirror.read(f"entries/{key}") or b"") or {}).values())
    # A file goes up before the entry that lists it, so a new one may be about to be needed.
    unused = [
        name for name, (_, written) in objects.items() if written < before and name not in kept
    ]
    for number, name in enumerate([*old, *(f"objects/{name}" for name in unused)]):
        if number % RECHECK == 0:
            require_idle()
        mirror.delete(name)
    return DiskUsage(len(old), sum(objects[name][0] for name in unused))


def _files(store: DiskStore, kind: str) -> list[Path]:
    return list((store.folder / kind).glob("*"))

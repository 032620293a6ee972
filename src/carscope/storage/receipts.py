"""Remembering whole runs, so that repeating one needs no server and no slow import."""

from collections.abc import Mapping
from typing import Any

from carscope.storage.code_digest import package_digest, versions
from carscope.storage.disk import DiskStore
from carscope.storage.keys import key_of


def receipt_key(asked: Any, tracking_uri: str) -> str:
    return key_of("receipt", asked, tracking_uri, versions(), package_digest())


def remember(store: DiskStore, key: str, manifest: Mapping[str, Any]) -> None:
    store.put(key, {"manifest.json": manifest})


def recall(store: DiskStore, key: str) -> dict[str, Any] | None:
    """Return the earlier run's manifest with every task cached, if all that it stored is intact."""
    if (receipt := store.get(key)) is None:
        return None
    manifest = store.read(receipt, "manifest.json")
    stored: set[str] = set()
    for task in manifest["tasks"]:
        if (output := store.get(task["key"])) is None:
            return None
        stored.update(output.files.values())
    # On other hardware, a task recomputed since then may have given other files.
    if not stored.issuperset(manifest["files"].values()):
        return None
    tasks = [task | {"status": "cached", "seconds": 0.0} for task in manifest["tasks"]]
    return manifest | {"tasks": tasks}

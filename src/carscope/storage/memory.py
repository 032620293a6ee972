"""The store that ``carscope.audit`` uses, which lasts for one call."""

import hashlib
import io
import shutil
import tempfile
from collections import OrderedDict
from collections.abc import Iterable, Mapping
from functools import cached_property
from pathlib import Path
from threading import Lock
from typing import Any, BinaryIO

from carscope.storage.disk import DiskStore
from carscope.storage.store import Ref, Store

KEPT = "pass-"  # starts the keys that outlive their store
KEPT_BYTES = 100e6
_KEPT = OrderedDict[str, dict[str, bytes]]()  # the newest last
_LOCK = Lock()


class MemoryStore(Store):
    """A store in memory. Values go through the same formats as on disk, so results are the same.

    Past ``room`` bytes, they go to a temporary folder, which is deleted with the store. A heavy
    model's last passes are kept for the next call, so that an audit can use a scan's.
    """

    def __init__(self, room: float) -> None:
        self._contents: dict[str, bytes] = {}
        self._room, self._on_disk = room, set[str]()

    @cached_property
    def _overflow(self) -> DiskStore:
        self._folder = tempfile.TemporaryDirectory(prefix="carscope-")
        return DiskStore(Path(self._folder.name))

    def put(self, key: str, values: Mapping[str, Any]) -> Ref:
        ref = super().put(key, values)
        if key.startswith(KEPT):
            with _LOCK:
                _KEPT[key] = {name: self.content(digest) for name, digest in ref.files.items()}
                while (
                    sum(len(file) for kept in _KEPT.values() for file in kept.values()) > KEPT_BYTES
                ):
                    _KEPT.popitem(last=False)
        return ref

    def get(self, key: str) -> Ref | None:
        if (kept := _KEPT.get(key)) is None:
            return None
        return Ref({name: self.add_file([file], len(file)) for name, file in kept.items()})

    def open(self, digest: str) -> BinaryIO:
        if digest in self._contents:
            return io.BytesIO(self._contents[digest])
        return self._overflow.open(digest)

    def free_space(self) -> tuple[float, str]:
        folder = tempfile.gettempdir()
        return self._room + shutil.disk_usage(folder).free, f"{folder}. Free some, or set TMPDIR"

    def add_file(self, chunks: Iterable[bytes], size: int) -> str:
        if size + sum(map(len, self._contents.values())) > self._room:
            self.require_room(size)
            self._on_disk.add(digest := self._overflow.add_file(chunks, size))
            return digest
        content = b"".join(chunks)
        self._contents[digest := hashlib.sha256(content).hexdigest()] = content
        return digest

    def keep_only(self, *refs: Ref) -> None:
        kept = {digest for ref in refs for digest in ref.files.values()}
        self._contents = {name: value for name, value in self._contents.items() if name in kept}
        if self._on_disk:
            self._overflow.forget(None, self._on_disk - kept)

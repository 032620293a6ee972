"""A store that lasts as long as one call in a notebook."""

import hashlib
import io
import shutil
import tempfile
from collections.abc import Iterable
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property
from pathlib import Path
from typing import BinaryIO

from carscope.storage.store import Ref, Store


class MemoryStore(Store):
    """Values go through the same formats as on disk, so the results are the same.

    Past ``room`` bytes, they go to a temporary folder, which is deleted with the store.
    """

    def __init__(self, room: float) -> None:
        self._contents: dict[str, bytes] = {}
        self._room, self._mirror, self._checked = room, None, {}

    @cached_property
    def folder(self) -> Path:  # type: ignore[override]
        self._overflow = tempfile.TemporaryDirectory(prefix="carscope-")
        return Path(self._overflow.name)

    def get(self, key: str) -> Ref | None:
        return None

    def open(self, digest: str) -> BinaryIO:
        return (
            io.BytesIO(self._contents[digest]) if digest in self._contents else super().open(digest)
        )

    def free_space(self) -> tuple[float, str]:
        folder = tempfile.gettempdir()
        return self._room + shutil.disk_usage(folder).free, f"{folder}. Free some, or set TMPDIR"

    def lock(self, key: str, *, wait: bool = True) -> AbstractContextManager[int]:
        return nullcontext(-1)

    def keep_only(self, *refs: Ref) -> None:
        kept = {digest for ref in refs for digest in ref.files.values()}
        self._contents = {name: value for name, value in self._contents.items() if name in kept}
        for path in self.folder.glob("objects/*") if "folder" in vars(self) else []:
            if path.name not in kept:
                path.unlink()

    def _keep(self, chunks: Iterable[bytes], size: int) -> str:
        if size + sum(map(len, self._contents.values())) > self._room:
            return super()._keep(chunks, size)
        content = b"".join(chunks)
        self._contents[digest := hashlib.sha256(content).hexdigest()] = content
        return digest

    def _write_entry(self, key: str, content: bytes) -> None: ...

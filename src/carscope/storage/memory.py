"""A store that lasts as long as one call in a notebook."""

import hashlib
from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from carscope.storage import codecs
from carscope.storage.store import Ref, Store


class MemoryStore(Store):
    """Values go through the same formats as on disk, so the results are the same."""

    def __init__(self) -> None:
        self._contents: dict[str, bytes] = {}

    def get(self, key: str) -> Ref | None:
        return None

    def put(self, key: str, values: Mapping[str, Any]) -> Ref:
        files = {}
        for name, value in values.items():
            content = codecs.encode(name, value)
            files[name] = hashlib.sha256(content).hexdigest()
            self._contents[files[name]] = content
        return Ref(files, frozenset({key}))

    def content(self, digest: str) -> bytes:
        return self._contents[digest]

    def lock(self, key: str, *, wait: bool = True) -> AbstractContextManager[int]:
        return nullcontext(-1)

    def keep_only(self, *refs: Ref) -> None:
        self._contents = {d: self._contents[d] for ref in refs for d in ref.files.values()}

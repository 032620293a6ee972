"""A store that lasts as long as one call in a notebook."""

from contextlib import AbstractContextManager, nullcontext

from carscope.storage.store import Ref, Store


class MemoryStore(Store):
    """Values go through the same formats as on disk, so the results are the same."""

    def __init__(self) -> None:
        self._contents: dict[str, bytes] = {}

    def get(self, key: str) -> Ref | None:
        return None

    def content(self, digest: str) -> bytes:
        return self._contents[f"objects/{digest}"]

    def lock(self, key: str, *, wait: bool = True) -> AbstractContextManager[int]:
        return nullcontext(-1)

    def keep_only(self, *refs: Ref) -> None:
        names = {f"objects/{digest}" for ref in refs for digest in ref.files.values()}
        self._contents = {name: self._contents[name] for name in names}

    def _write(self, name: str, content: bytes) -> None:
        self._contents[name] = content

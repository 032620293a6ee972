"""The store's files at an fsspec URL."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from carscope.errors import CarscopeError
from carscope.redaction import redacted


class Mirror:
    """Writes need not be atomic here: a reader checks each file against its digest."""

    def __init__(self, url: str) -> None:
        self._url = url

    def read(self, name: str) -> bytes | None:
        with self._at(name) as (system, path), suppress(FileNotFoundError):
            return system.cat_file(path)
        return None

    def write(self, name: str, content: bytes) -> None:
        with self._at(name) as (system, path):
            system.makedirs(path.rpartition("/")[0], exist_ok=True)
            system.pipe_file(path, content)

    def upload(self, local: Path, name: str) -> None:
        with self._at(name) as (system, path):
            system.makedirs(path.rpartition("/")[0], exist_ok=True)
            system.put_file(str(local), path)

    def download(self, name: str, local: Path) -> None:
        """Nothing is written if the mirror lacks the file."""
        with self._at(name) as (system, path), suppress(FileNotFoundError):
            system.get_file(path, str(local))

    def delete(self, name: str) -> None:
        with self._at(name) as (system, path), suppress(FileNotFoundError):
            system.rm_file(path)

    @cached_property
    def _root(self) -> tuple[Any, str]:
        import fsspec

        return fsspec.url_to_fs(self._url)

    @contextmanager
    def _at(self, name: str) -> Iterator[tuple[Any, str]]:
        try:
            system, root = self._root
            yield system, f"{root}/{name}"
        except Exception as error:  # each fsspec back end has its own
            raise CarscopeError(
                redacted(f"Cannot use the store at {self._url}: {error}. Check CARSCOPE_STORE.")
            ) from None

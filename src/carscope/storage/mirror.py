"""A copy of the store's files at an fsspec URL, which machines share."""

from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

from carscope.errors import CarscopeError, first_line
from carscope.util.redaction import redacted
from carscope.util.retrying import with_retries

T = TypeVar("T")


class Mirror:
    """Writes need not be atomic here: a reader checks each file against its digest."""

    def __init__(self, url: str) -> None:
        self._url, self._folders = url, set[str]()

    def read(self, name: str) -> bytes | None:
        return self._if_there(name, lambda system, path: system.cat_file(path))

    def size(self, name: str) -> int | None:
        return self._if_there(name, lambda system, path: system.size(path))

    def download(self, name: str, local: Path) -> None:
        """Nothing is written if the mirror lacks the file."""
        self._if_there(name, lambda system, path: system.get_file(path, str(local)))

    def delete(self, name: str) -> None:
        self._if_there(name, lambda system, path: system.rm_file(path))

    def upload(self, local: Path, name: str) -> None:
        def put(system: Any, path: str) -> None:
            if (folder := path.rpartition("/")[0]) not in self._folders:
                _prepare(system, folder)
                self._folders.add(folder)
            system.put_file(str(local), path)

        self._call(name, put)

    def files(self, folder: str) -> dict[str, tuple[int, float]]:
        """By name, each file's size and when it was written."""

        def listing(system: Any, path: str) -> dict[str, tuple[int, float]]:
            return {
                own["name"].rpartition("/")[2]: (own["size"], _written(system, own))
                for own in system.ls(path, detail=True)
                if own["type"] == "file"
            }

        return self._if_there(folder, listing) or {}

    @cached_property
    def _root(self) -> tuple[Any, str]:
        import fsspec

        # Other machines write here too, so no listing stays true.
        return fsspec.url_to_fs(self._url, use_listings_cache=False)

    def _if_there(self, name: str, action: Callable[[Any, str], T]) -> T | None:
        def attempt(system: Any, path: str) -> T | None:
            try:
                return action(system, path)
            except FileNotFoundError:
                return None

        return self._call(name, attempt)

    def _call(self, name: str, action: Callable[[Any, str], T]) -> T:
        try:
            system, root = self._root
            return with_retries(
                lambda: action(system, f"{root}/{name}"), "The store", _is_transient
            )
        except Exception as error:  # each fsspec back end has its own
            raise CarscopeError(
                redacted(
                    f"Cannot use the store at {self._url}: {first_line(error)}. Check "
                    "CARSCOPE_STORE, its server and its credentials."
                )
            ) from None


def _prepare(system: Any, folder: str) -> None:
    """S3 has no folders. There, makedirs would create a mistyped bucket, as may a first write."""
    if "s3" not in system.protocol:
        system.makedirs(folder, exist_ok=True)
        return
    bucket = folder.partition("/")[0]
    try:
        with suppress(PermissionError):  # keys that are limited to a prefix may not ask
            system.call_s3("head_bucket", Bucket=bucket)
    except FileNotFoundError:
        raise CarscopeError(f"there is no bucket {bucket!r}") from None


def _written(system: Any, listed: dict[str, Any]) -> float:
    return (listed.get("LastModified") or system.modified(listed["name"])).timestamp()


def _is_transient(error: Exception) -> bool:
    lasting = isinstance(error, PermissionError | CarscopeError)
    return not lasting and "Credentials" not in type(error).__name__

"""A copy of the store's files at an fsspec URL, which machines share."""

from collections.abc import Callable
from contextlib import nullcontext, suppress
from functools import cached_property
from importlib import import_module
from pathlib import Path
from typing import Any

from carscope.errors import CarscopeError, first_line
from carscope.util.retrying import with_retries
from carscope.util.wording import redacted


class Mirror:
    """Files at a URL. Writes need not be atomic, as a reader checks each against its digest."""

    def __init__(self, url: str) -> None:
        self._url, self._folders = url, set[str]()

    def read(self, name: str) -> bytes | None:
        return self._call(name, lambda system, path: system.cat_file(path))

    def size(self, name: str) -> int | None:
        return self._call(name, lambda system, path: system.size(path))

    def download(self, name: str, local: Path) -> None:
        """Copy the file to ``local``, or write nothing if the mirror lacks it."""
        self._call(name, lambda system, path: system.get_file(path, str(local)))

    def delete(self, name: str) -> None:
        self._call(name, lambda system, path: system.rm_file(path))

    def upload(self, local: Path, name: str) -> None:
        def put(system: Any, path: str) -> None:
            if (folder := path.rpartition("/")[0]) not in self._folders:
                _prepare(system, folder)
                self._folders.add(folder)
            system.put_file(str(local), path)

        self._call(name, put, may_be_missing=False)

    def files(self, folder: str) -> dict[str, tuple[int, float]]:
        """Return each file's size and when it was written, by its name."""

        def listing(system: Any, path: str) -> dict[str, tuple[int, float]]:
            return {
                file["name"].rpartition("/")[2]: (file["size"], _written(system, file))
                for file in system.ls(path, detail=True)
                if file["type"] == "file"
            }

        return self._call(folder, listing) or {}

    @cached_property
    def _root(self) -> tuple[Any, str]:
        import fsspec

        # Other machines write here too, so no listing stays true.
        return fsspec.url_to_fs(self._url, use_listings_cache=False)

    def _call(
        self, name: str, action: Callable[[Any, str], Any], *, may_be_missing: bool = True
    ) -> Any:
        def attempt() -> Any:
            with suppress(FileNotFoundError) if may_be_missing else nullcontext():
                return action(system, f"{root}/{name}")

        try:
            system, root = self._root
            return with_retries(attempt, "The store", _is_transient)
        except Exception as error:  # each fsspec back end has its own
            raise CarscopeError(
                redacted(
                    f"Cannot use the store at {self._url}: {first_line(error)}. Check "
                    "CARSCOPE_STORE, its server and its credentials."
                )
            ) from None


def _prepare(system: Any, folder: str) -> None:
    """Make the folder. On S3, require its bucket, which a write could create under a typo."""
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
    lasting: tuple[type[Exception], ...] = (PermissionError, CarscopeError)
    with suppress(ImportError):  # only the s3 extra installs it
        s3_errors = import_module("botocore.exceptions")
        lasting += (s3_errors.NoCredentialsError, s3_errors.PartialCredentialsError)
    return not isinstance(error, lasting)

"""Uploading a spec's files or a case's raw data, and restoring it on a worker."""

import os
import shutil
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

from carscope.errors import CarscopeError, InputError
from carscope.readers.raw_files import SourceFile, SourceFolder, Sources
from carscope.storage.disk import DiskStore
from carscope.storage.keys import key_of
from carscope.storage.store import CHUNK, AlreadyStored, Streamed


def source_files(sources: Sources) -> dict[str, Path]:
    """Name the files ``file/ROLE/NAME`` or ``folder/ROLE/NAME/...``, for ``sources_in``."""
    files = {}
    for role, source in sources.items():
        name = f"{quote(role, safe='')}/{Path(os.path.normpath(source.path)).name}"
        if isinstance(source, SourceFile):
            files[f"file/{name}"] = source.path
        else:
            files |= {f"folder/{name}/{inner}": file.path for inner, file in source.files.items()}
    return files


def keep(store: DiskStore, files: Mapping[str, Path]) -> str:
    """Upload the files that the store lacks, and return the key of them all."""
    digests = {name: SourceFile.at(path, "its permissions").digest for name, path in files.items()}
    values: dict[str, Any] = {
        name: AlreadyStored(digests[name])
        if store.is_intact(digests[name])
        else Streamed(path.stat().st_size, partial(_chunks, path))
        for name, path in files.items()
    }
    key = f"deployed-{key_of(digests)}"
    if store.put(key, values).files != digests:
        raise InputError("A file changed while it was being uploaded. Deploy again.")
    return key


def restore(store: DiskStore, key: str, folder: Path) -> list[str]:
    """Put the files that were kept under ``key`` in ``folder``, and return their names."""
    if (kept := store.get(key)) is None:
        raise CarscopeError(
            "The deployment's files are not in this worker's store. Give every worker the "
            "CARSCOPE_STORE that 'carscope deploy' had, or deploy again."
        )
    for name, digest in kept.files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        try:
            os.link(store.path(digest), folder / name)
        except OSError:  # another disk
            shutil.copyfile(store.path(digest), folder / name)
    return list(kept.files)


def sources_in(folder: Path, names: list[str]) -> Sources:
    grouped: dict[tuple[str, str, Path], list[str]] = {}
    for name in names:
        kind, role, source_name, *inner = name.split("/")
        source = kind, unquote(role), folder / kind / role / source_name
        grouped.setdefault(source, []).append("/".join(inner))
    return {
        role: SourceFile.at(path) if kind == "file" else SourceFolder.at(path, inner)
        for (kind, role, path), inner in grouped.items()
    }


def _chunks(path: Path) -> Iterator[bytes]:
    with path.open("rb") as file:
        yield from iter(partial(file.read, CHUNK), b"")

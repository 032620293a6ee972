"""Writing an output folder, without touching files that carscope did not put there."""

import hashlib
import json
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import nullcontext, suppress
from datetime import UTC, datetime
from pathlib import Path, PurePosixPath
from typing import Any, Protocol

from carscope.errors import InputError
from carscope.storage import codecs
from carscope.storage.store import Ref
from carscope.util.files import PARTIAL, digest_of, locked, require_writable, write_atomically

FORMAT_VERSION = 1
MANIFEST = "manifest.json"
REMEDY = "another folder with --out"  # the end of each message; Python has its own


class Contents(Protocol):
    def chunks(self, digest: str) -> Iterator[bytes]: ...


class FolderContents:
    """The files of an output folder, each checked against the manifest when it is read."""

    def __init__(self, folder: Path, files: Mapping[str, str]) -> None:
        self._paths = {digest: folder / name for name, digest in files.items()}

    def chunks(self, digest: str) -> Iterator[bytes]:
        path, remedy = self._paths[digest], "Restore it, or repeat the run to write it again."
        try:
            forms = [path.read_bytes()]
        except OSError as error:
            raise InputError(f"Cannot read {path}: {error.strerror}. {remedy}") from None
        if path.suffix in (".json", ".csv", ".html"):
            # git may have changed the line ends on the way here.
            unix = forms[0].replace(b"\r\n", b"\n")
            forms += [unix, unix.replace(b"\n", b"\r\n")]
        for form in forms:
            if hashlib.sha256(form).hexdigest() == digest:
                return iter([form])
        raise InputError(f"{path} has been edited or damaged since the run wrote it. {remedy}")


def new_manifest(
    about: Mapping[str, Any], device: str, notes: list[str], tasks: list[Any], files: Ref
) -> dict[str, Any]:
    rest = {"device": device, "notes": notes, "tasks": tasks, "files": dict(files.files)}
    rest["finished"] = datetime.now(UTC).isoformat(timespec="seconds")
    return {"format_version": FORMAT_VERSION, "mlflow_run_id": None, **about, **rest}


def check_usable(folder: Path, remedy: str = REMEDY) -> None:
    require_writable(folder, "output folder", f"Choose {remedy}.")
    earlier_files(folder, remedy)


def check_no_clash(folder: Path, studies: Sequence[str], *, trains: bool) -> None:
    """Before a run, look for the user's own files under the names that it will write."""
    names = ["report.html", "metrics.json", "tables/concept_sets.csv", "probes/[0-9]*-*"]
    names += [f"tables/{study.replace('-', '_')}.csv" for study in studies]
    names += [f"figures/{study}*.png" for study in studies] + ["weights.safetensors"] * trains
    names += ["model/weights.safetensors", "model/model.skops"] * ("repair" in studies)
    earlier = earlier_files(folder, REMEDY)
    for path in (path for name in names for path in folder.glob(name)):
        if path.relative_to(folder).as_posix() not in earlier:
            raise _not_ours(path, REMEDY)


def check_keeps_input(folder: Path, digests: Mapping[str, str], remedy: str = REMEDY) -> None:
    """Refuse a folder that holds the model to be repaired, which may be its only copy."""
    earlier = read_manifest(folder) if (folder / MANIFEST).exists() else {}
    held, wanted = earlier.get("digests", {}), digests["original_weights"]
    if held.get("weights") == wanted != held.get("original_weights", wanted):
        raise holds_input(folder, remedy)


def holds_input(folder: Path, remedy: str = REMEDY) -> InputError:
    return InputError(
        f"{folder} holds the model that this run starts from, which it would overwrite. Choose "
        f"{remedy}."
    )


def _not_ours(path: Path, remedy: str) -> InputError:
    return InputError(
        f"{path} was not written by a run that this folder records, and would be overwritten. "
        f"Move it, or choose {remedy}."
    )


def read_manifest(folder: Path) -> dict[str, Any]:
    path = folder / MANIFEST
    try:
        manifest = json.loads(path.read_bytes())
        newer = manifest["format_version"] > FORMAT_VERSION
        names = [] if newer else [PurePosixPath(name) for name in {**manifest["files"]}]
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    except (ValueError, KeyError, TypeError):
        raise InputError(f"{path} is damaged, or is not carscope's.") from None
    if newer:
        raise InputError(f"{folder} was written by a newer carscope. Upgrade to open it.")
    if any(name.is_absolute() or ".." in name.parts for name in names):
        raise InputError(f"{path} lists files outside its folder.")
    return manifest


def write(folder: Path, store: Contents, manifest: Mapping[str, Any], remedy: str = REMEDY) -> None:
    """Make ``folder`` hold the manifest and its ``files``, in place of an earlier run's."""
    files: Mapping[str, str] = manifest["files"]
    folder.mkdir(parents=True, exist_ok=True)
    # A notebook may run on Windows, which has no such lock.
    with locked(folder) if os.name == "posix" else nullcontext():
        earlier = earlier_files(folder, remedy)
        changed = [name for name in files if digest_of(folder / name) != files[name]]
        for name in changed:
            if name not in earlier and (folder / name).exists():
                raise _not_ours(folder / name, remedy)
        stale = earlier.keys() - files.keys()
        if changed or stale:
            # After a kill, this says that the folder is incomplete and which files are ours.
            unfinished = {"complete": False, "files": {**earlier, **files}}
            _write_manifest(folder, unfinished)
        for name in changed:
            write_atomically(folder / name, store.chunks(files[name]))
        for name in stale:
            if digest_of(folder / name) == earlier[name]:
                (folder / name).unlink()
        for parent in {(folder / name).parent for name in files}:
            for leftover in parent.glob(f".*{PARTIAL}"):
                with suppress(FileNotFoundError):
                    leftover.unlink()
        _write_manifest(folder, {"complete": True, **manifest})


def earlier_files(folder: Path, remedy: str = REMEDY) -> dict[str, str]:
    if not (folder / MANIFEST).exists():
        return {}
    try:
        return read_manifest(folder)["files"]
    except InputError as error:
        raise InputError(f"{error} Choose {remedy}.") from None


def _write_manifest(folder: Path, manifest: Mapping[str, Any]) -> None:
    content = codecs.encode(MANIFEST, {"format_version": FORMAT_VERSION, **manifest})
    write_atomically(folder / MANIFEST, content)

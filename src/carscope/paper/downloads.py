"""Finding, checking and downloading data files whose content is known."""

import hashlib
import http.client
import re
import urllib.request
from collections.abc import Callable, Sequence
from pathlib import Path

from carscope.errors import CarscopeError, InputError
from carscope.readers.decoding import gunzipped
from carscope.readers.raw_files import SourceFile
from carscope.util import progress
from carscope.util.files import write_atomically

LARGEST = 100_000_000  # bytes; the largest download has 77 MB


def find_file(folder: Path, name: str, remedy: str) -> Path:
    """Find ``name`` in ``folder`` or two levels below, gzipped or not, however punctuated."""
    if not folder.is_dir():
        problem = "is not a folder" if folder.exists() else "does not exist"
        raise InputError(f"{folder} {problem}. {remedy}")
    for pattern in ("*", "*/*", "*/*/*"):
        for path in sorted(folder.glob(pattern)):
            if _plain(path.name) == _plain(name) and path.is_file():
                return path
    raise InputError(f"{folder} has no {name}. {remedy}")


def unpack(content: bytes, sha256: str) -> bytes | None:
    """The content without any gzip wrapper, or None unless that has the checksum."""
    try:
        content = gunzipped(content, Path(), LARGEST)
    except InputError:
        return None
    return content if hashlib.sha256(content).hexdigest() == sha256 else None


def has_checksum(sha256: str, content: bytes) -> bool:
    return unpack(content, sha256) is not None


def read_checked(source: SourceFile, sha256: str, what: str, remedy: str) -> bytes:
    if (content := unpack(source.read(), sha256)) is None:
        raise InputError(
            f"{source.path} is damaged, or is not {what}: its checksum differs. {remedy}"
        )
    return content


def download(urls: Sequence[str], target: Path, is_intact: Callable[[bytes], bool]) -> None:
    """Make ``target`` the first of ``urls`` that is intact, unless it is that already."""
    if target.is_file() and is_intact(target.read_bytes()):
        return
    progress.display().note(f"Downloading {target.name}.")
    failures = []
    for url in urls:
        try:
            with urllib.request.urlopen(url, timeout=30) as response:
                content = response.read(LARGEST)
        except (OSError, http.client.HTTPException) as error:
            failures.append(f"{url}: {getattr(error, 'reason', error)}")
            continue
        if is_intact(content):
            write_atomically(target, content)
            return
        failures.append(f"{url}: wrong checksum")
    raise CarscopeError(
        f"Cannot download {target.name} ({'; '.join(failures)}). Check the network, or get the "
        "files elsewhere and pass their folder with --data."
    )


def _plain(name: str) -> str:
    return re.sub(r"[-_. ]", "", name.lower().removesuffix(".gz")) if name[0] != "." else name

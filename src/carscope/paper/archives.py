"""Reading the files of a folder and of a zip archive in the same way."""

import io
import zipfile
import zlib
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path, PurePosixPath

from carscope.errors import InputError
from carscope.readers.raw_files import SourceFile, SourceFolder

LARGEST = 2_000_000_000  # bytes in one unpacked file


def files_below(folder: Path, depth: int = 3) -> Iterator[Path]:
    """List files, shallowest first, without the hidden files that operating systems add."""
    for level in range(depth):
        for path in sorted(folder.glob("*/" * level + "*")):
            if path.is_file() and is_content(path.relative_to(folder).as_posix()):
                yield path


def is_content(name: str) -> bool:
    return not any(part.startswith((".", "__MACOSX")) for part in PurePosixPath(name).parts)


def contents(source: SourceFile | SourceFolder) -> dict[str, Callable[[], bytes]]:
    """Give a function that reads each file, by its path inside the folder or archive."""
    if isinstance(source, SourceFolder):
        return {name: file.read for name, file in source.files.items()}
    return unzipped(source.read(), source.path)


def unzipped(content: bytes, path: Path) -> dict[str, Callable[[], bytes]]:
    damaged = InputError(f"{path} is damaged, or is not a zip file. Download or copy it again.")

    def read(member: zipfile.ZipInfo) -> bytes:
        if member.file_size > LARGEST or member.flag_bits & 1:
            raise InputError(f"{member.filename} in {path} is too large or encrypted. Unzip it.")
        try:
            return archive.read(member)
        except (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError):
            raise damaged from None

    try:
        archive = zipfile.ZipFile(io.BytesIO(content))
    except zipfile.BadZipFile:
        raise damaged from None
    members = {member.filename.replace("\\", "/"): member for member in archive.infolist()}
    return {n: partial(read, m) for n, m in members.items() if is_content(n) and not m.is_dir()}

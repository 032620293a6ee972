"""The files that a library reads when it is given the path of a model."""

import mmap
import os
import re
from pathlib import Path

from carscope.util.files import digest_of

# What transformers leaves to compiled code. It opens the rest of a model's folder in Python.
HUB_FILES = ("*.safetensors", "tokenizer*", "*.model", "vocab*", "merges.txt")
# A tensor's entry {key: "location", value: PATH} in protobuf, as far as the length of PATH.
# ONNX Runtime does not say where it read, and the onnx package would load a second copy.
ONNX_LOCATION = re.compile(rb"\n\x08location\x12([\x80-\xff]?)([\x00-\x7f])")


def files_of_model(path: Path) -> list[Path]:
    """A file with any that it refers to, or the files of a folder that is loaded as one."""
    if os.path.isfile(path):  # noqa: PTH113 (Path's raises on a very long name)
        return [path, *_external_weights(path)]
    if not os.path.isdir(path):  # noqa: PTH112
        return []
    patterns: tuple[str, ...] = ()
    if (path / "MLmodel").is_file() or path.suffix.lower() == ".parquet":
        patterns = ("**/*",)
    elif any((path / name).is_file() for name in ("config.json", "tokenizer_config.json")):
        patterns = HUB_FILES
    files = {file for pattern in patterns for file in path.glob(pattern) if file.is_file()}
    return sorted(f for f in files if f.suffix != ".pyc" and not f.name.startswith("."))


def file_digests(path: Path) -> str:
    """Of a file, and then of any that it refers to."""
    return "".join(digest_of(file) or "" for file in [path, *_external_weights(path)])


def _external_weights(path: Path) -> list[Path]:
    if path.suffix.lower() != ".onnx" or not (os.access(path, os.R_OK) and path.stat().st_size):
        return []
    names = set()
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        for entry in ONNX_LOCATION.finditer(content):
            low, last = entry[1], entry[2][0]
            length = (low[0] & 0x7F) + (last << 7) if low else last
            names.add(os.fsdecode(content[entry.end() : entry.end() + length]))
    return [path.parent / name for name in sorted(names) if os.path.isfile(path.parent / name)]  # noqa: PTH113

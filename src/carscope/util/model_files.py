"""The files that a library reads when it is given the path of a model."""

import os
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path
from typing import Any

from carscope.util.extras import optional_library
from carscope.util.files import digest_of

# A Hugging Face model and its processor, without what a trainer saves beside them.
HUB_FILES = (
    *("*config.json", "*.index.json", "*.safetensors", "pytorch_model*.bin"),
    *("*token*.json", "*.model", "vocab*", "merges.txt", "normalizer.json", "chat_template.*"),
)


def files_of_model(path: Path) -> list[Path]:
    """List a file and any that it refers to, or the files of a folder that is loaded as one."""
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
    """Join the digests of a file and of any that it refers to."""
    return "".join(digest_of(file) or "" for file in [path, *_external_weights(path)])


def _external_weights(path: Path) -> list[Path]:
    if path.suffix.lower() != ".onnx":
        return []
    try:
        model = optional_library("onnx").load(path, "protobuf", load_external_data=False)
    except (OSError, import_module("google.protobuf.message").DecodeError):
        return []  # ONNX Runtime says what is wrong with it
    files = (path.parent / name for name in sorted({*_locations(model)}))
    return [file for file in files if file.is_file()]


def _locations(message: Any) -> Iterator[str]:
    """Yield the files of an ONNX model's external tensors, in any node, subgraph or function."""
    if hasattr(message, "external_data"):
        yield from (entry.value for entry in message.external_data if entry.key == "location")
        return
    for field, value in message.ListFields():
        if field.message_type:
            for inner in [value] if hasattr(value, "ListFields") else value:
                yield from _locations(inner)

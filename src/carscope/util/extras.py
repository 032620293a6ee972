"""Importing a library that only an extra installs."""

from importlib import import_module
from typing import Any

from carscope.errors import InputError

EXTRAS = {
    "onnx": "onnx",
    "onnxruntime": "onnx",
    "soundfile": "audio",
    "timm": "vision",
    "torchvision": "vision",
    "transformers": "text",
}


def optional_library(name: str) -> Any:
    try:
        return import_module(name)
    except ImportError:
        raise InputError(
            f"This needs {name}. Install carscope with its [{EXTRAS[name]}] extra."
        ) from None

"""A digest of what a Python object is: a fitted estimator, or a function with all it refers to."""

import hashlib
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from types import BuiltinFunctionType, CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np
import torch

from carscope.pytorch.batch import tensor_bytes
from carscope.util.files import is_installed
from carscope.util.model_files import file_digests


def content_digest(value: Any) -> str:
    """Unlike a pickle's, it is the same in every process and folder."""
    digest, waiting = hashlib.sha256(), [value]
    seen: dict[int, Any] = {}  # holding each object, so that its id is not used again
    while waiting:
        if (plain := _plain(current := waiting.pop())) is not None:
            digest.update(b"%d:%b" % (len(plain), plain))
        elif id(current) not in seen:
            seen[id(current)] = current
            parts = _parts(current)
            digest.update(f"{type(current).__qualname__}{len(parts)}".encode())
            waiting += parts
    return digest.hexdigest()


def _plain(value: Any) -> bytes | None:
    if isinstance(value, str | Path):
        # An ONNX Runtime session shows only the path that it was given, which may be relative.
        is_path = os.path.isabs(value) or str(value).lower().endswith((".onnx", ".ort"))  # noqa: PTH117
        if is_path and os.path.isfile(value):  # noqa: PTH113
            return file_digests(Path(value)).encode()
        if os.path.isabs(value):  # noqa: PTH117
            return b""
    if isinstance(value, str | int | float | complex | np.generic | np.dtype | None):
        return ascii(value).encode()
    if isinstance(value, bytes | bytearray):
        return bytes(value)
    if isinstance(value, torch.Tensor):
        return b"" if value.is_meta else f"{value.shape}".encode() + tensor_bytes(value)
    if isinstance(value, np.ndarray) and value.dtype.kind not in "OTV":
        return f"{value.shape}{value.dtype}".encode() + value.tobytes()
    named = isinstance(value, type | ModuleType | BuiltinFunctionType)
    if named or (isinstance(value, FunctionType) and is_installed(value.__code__.co_filename)):
        return value.__name__.encode()
    return None


def _parts(value: Any) -> list[Any]:
    if isinstance(value, np.ndarray):  # by field, as the bytes between a tree's fields are random
        return [value[name] for name in value.dtype.names or ()] or [value.tolist()]
    if type(value) in (list, tuple):
        return list(value)
    if type(value) is dict:
        return [part for item in value.items() for part in item]
    if isinstance(value, set | frozenset):
        return sorted(map(content_digest, value))
    if isinstance(value, CodeType):
        return [value.co_code, value.co_consts, value.co_names]
    if isinstance(value, FunctionType):
        used = [value.__globals__.get(name) for name in _names(value.__code__)]
        return [value.__code__, value.__defaults__, value.__kwdefaults__, enclosed(value), used]
    try:
        reduced = value.__reduce_ex__(4)
    except Exception:  # a session or a lock, of which only the type can be known
        return []
    return [list(part) if isinstance(part, Iterator) else part for part in reduced]


def _names(code: CodeType) -> list[str]:
    inner = [
        name
        for constant in code.co_consts
        if isinstance(constant, CodeType)
        for name in _names(constant)
    ]
    return [*code.co_names, *inner]


def enclosed(function: FunctionType) -> list[Any]:
    values = []
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # a variable that has no value yet
            values.append(cell.cell_contents)
    return values

"""Digests of a user's model, for cache keys and for checking saved probes against it."""

import hashlib
import os
import sys
from argparse import Namespace
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from types import BuiltinFunctionType, CodeType, FunctionType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch import nn

from carscope.pytorch.batch import tensor_bytes
from carscope.pytorch.modules import named_layers
from carscope.pytorch.nested import tensors_in
from carscope.pytorch.precision import is_quantised
from carscope.util.files import digest_of, is_installed
from carscope.util.model_files import file_digests

MODEL_LIBRARIES = ("torchvision", "timm", "transformers", "xgboost", "lightgbm", "onnxruntime")
NOT_USERS = ("carscope", "__main__", "__mp_main__", "torch")  # modules


def weights_digest(model: nn.Module) -> str:
    """Digest its tensors, alike for any wrapper, device or file format."""
    digest = hashlib.sha256()
    for name, module in named_layers(model).items():
        held: dict[str, Any] = {**module._parameters, **module._buffers}
        if is_quantised(module):
            held |= module.state_dict()
        for path, tensor in tensors_in(held).items():
            digest.update(f"{name}{path}{tensor.shape}{tensor.dtype}".encode())
            digest.update(b"" if tensor.is_meta else tensor_bytes(tensor))
    return digest.hexdigest()


def layer_settings(model: nn.Module) -> Any:
    ignored = {*vars(nn.Identity()), "name_or_path", "_name_or_path"}
    return [
        (
            name,
            type(module).__qualname__,
            plain_values({k: v for k, v in vars(module).items() if k not in ignored}),
        )
        for name, module in named_layers(model).items()
    ]


def definition_digest(settings: Any, parts: Iterable[Any]) -> str:
    """Digest a model's settings, with its libraries and the code that defines its ``parts``."""
    libraries = [sys.modules[name].__version__ for name in MODEL_LIBRARIES if name in sys.modules]
    return hashlib.sha256(
        repr((settings, libraries, sorted(_user_code(parts)))).encode()
    ).hexdigest()


def plain_values(value: Any, depth: int = 6) -> Any:
    """The numbers and words in a value, wherever they came from: the environment, say."""
    if isinstance(value, bool | int | float | np.generic) or value is None:
        return value
    if isinstance(value, str):  # a project may be in another folder next time
        return None if os.path.isabs(value) else value  # noqa: PTH117
    if (
        isinstance(value, np.ndarray | torch.Tensor)
        and value.dtype != object
        and not getattr(value, "is_meta", False)
    ):
        content = value.tobytes() if isinstance(value, np.ndarray) else tensor_bytes(value)
        return hashlib.sha256(content).hexdigest()
    if not depth or isinstance(value, nn.Module | type | ModuleType):
        return None
    if isinstance(value, dict):  # by dict's own method, as a lazy one would load everything
        return sorted(
            (str(k), repr(plain_values(member, depth - 1))) for k, member in dict.items(value)
        )
    if isinstance(value, tuple | list | set | frozenset):
        members = [repr(plain_values(member, depth - 1)) for member in value]
        return sorted(members) if isinstance(value, set | frozenset) else members
    if isinstance(value, FunctionType):
        is_users = not is_installed(value.__code__.co_filename)
        return plain_values([value.__defaults__, enclosed(value)], depth - 1) if is_users else None
    source = getattr(sys.modules.get(type(value).__module__), "__file__", None)
    is_record = isinstance(value, SimpleNamespace | Namespace) or (
        source and not is_installed(source)
    )
    return plain_values(getattr(value, "__dict__", None), depth - 1) if is_record else None


def _user_code(parts: Iterable[Any]) -> Iterator[str]:
    """Digests of the files that define the model's classes, and of all other uninstalled code."""
    defining = {type(part).__module__ for part in parts}
    for name, module in list(sys.modules.items()):
        file = vars(module).get("__file__") if hasattr(module, "__dict__") else None
        if not isinstance(file, str) or name.partition(".")[0] in NOT_USERS:
            continue
        if name in defining or not is_installed(file):
            yield digest_of(Path(file)) or ""
        if name in defining and not is_installed(file):
            yield repr(
                plain_values({k: v for k, v in vars(module).items() if not k.startswith("__")})
            )


def content_digest(value: Any) -> str:
    """Digest a fitted estimator, or a function with all that it refers to.

    Unlike a pickle's digest, this is the same in every process and folder.
    """
    digest, waiting = hashlib.sha256(), [value]
    seen: dict[int, Any] = {}  # holding each object, so that its id is not used again
    while waiting:
        if (plain := _bytes_of(current := waiting.pop())) is not None:
            digest.update(b"%d:%b" % (len(plain), plain))
        elif id(current) not in seen:
            seen[id(current)] = current
            parts = _parts(current)
            digest.update(f"{type(current).__qualname__}{len(parts)}".encode())
            waiting += parts
    return digest.hexdigest()


def _bytes_of(value: Any) -> bytes | None:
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

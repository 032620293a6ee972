"""Finding and replacing tensors inside tuples, lists and dicts."""

import copy
import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

import torch
from torch.nn.utils.rnn import PackedSequence

from carscope.errors import InputError

KeyPath: TypeAlias = tuple[Any, ...]


def tensors_in(value: Any) -> dict[KeyPath, Any]:
    """Every tensor or packed sequence, by the keys and positions that lead to it."""
    if isinstance(value, torch.Tensor | PackedSequence):
        return {(): value}
    return {
        (key, *path): tensor
        for key, member in _members(value).items()
        for path, tensor in tensors_in(member).items()
    }


def map_tensors(value: Any, function: Callable[[Any], Any]) -> Any:
    for path, tensor in tensors_in(value).items():
        value = replaced(value, path, function(tensor))
    return value


def replaced(value: Any, path: KeyPath, new: Any) -> Any:
    """A copy of ``value``, of the same type, with ``new`` at ``path``."""
    if not path:
        return new
    key, members = path[0], _members(value)
    members[key] = replaced(members[key], path[1:], new)
    if isinstance(value, tuple | list):
        rebuild = getattr(value, "_make", type(value))
        return rebuild(members.values())
    changed = copy.copy(value)
    if isinstance(changed, Mapping) or is_graph(changed):
        changed[key] = members[key]
    else:
        object.__setattr__(changed, key, members[key])
    return changed


def choose(value: Any, address: str, owner: str, prefix: str) -> KeyPath:
    """The path of the tensor that ``address`` names, as in "logits" or "1:0".

    With no address, that is the only tensor, or the first where there is an order.
    """
    paths = {spelled(path): path for path in tensors_in(value)}
    if address in paths:
        return paths[address]
    if not paths:
        raise InputError(f"{owner} returns a {type(value).__name__} with no tensor. Name another.")
    ordered = isinstance(value, tuple | list) or hasattr(value, "to_tuple")  # Hugging Face's
    if not address and (ordered or len(paths) == 1):
        return next(iter(paths.values()))
    problem = f"has no output {address!r}" if address else "returns several tensors"
    options = ", ".join(repr(f"{prefix}{name}".rstrip(":")) for name in list(paths)[:12])
    raise InputError(f"{owner} {problem}. Name one of: {options}.")


def spelled(path: KeyPath) -> str:
    return ":".join(map(str, path))


def is_graph(value: Any) -> bool:
    """Whether it is a graph of PyTorch Geometric's, or a batch of them."""
    return hasattr(type(value), "stores") and hasattr(type(value), "to_dict")


def _members(value: Any) -> dict[Any, Any]:
    if is_graph(value):
        return value.to_dict()
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, tuple | list):
        return dict(enumerate(value))
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    return {}

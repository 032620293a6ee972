"""Sending a task's arguments to a worker as JSON, which can build only our own types."""

from collections.abc import Callable, Mapping
from dataclasses import fields, is_dataclass
from typing import Any

from pydantic import BaseModel

from carscope.errors import CarscopeError
from carscope.storage.keys import InProcess
from carscope.storage.store import Ref
from carscope.util.discovery import Code


def packed(value: Any) -> Any:
    kind = f"{type(value).__module__}:{type(value).__name__}"
    match value:
        case None | bool() | int() | float() | str():
            return value
        case Ref():
            return {"ref": dict(value.files)}
        case InProcess():
            return {"live": [type(value.value).__name__, value.digest]}
        case list():
            return [packed(item) for item in value]
        case tuple():
            return {"tuple": packed(list(value))}
        case Mapping():
            return {"dict": {key: packed(item) for key, item in value.items()}}
        case BaseModel():
            return {"object": [kind, packed(dict(value))]}
    if not is_dataclass(value):
        raise TypeError(f"A {kind} cannot be sent to a worker.")
    return {"object": [kind, packed({f.name: getattr(value, f.name) for f in fields(value)})]}


def unpacked(value: Any, revive: Callable[[str], Any]) -> Any:
    """``revive`` builds this process's own copy of a live object, from the name of its type."""
    match value:
        case list():
            return [unpacked(item, revive) for item in value]
        case {"ref": files}:
            return Ref(files)
        case {"live": [kind, digest]}:
            return InProcess(revive(kind), digest)
        case {"tuple": items}:
            return tuple(unpacked(items, revive))
        case {"dict": items}:
            return {key: unpacked(item, revive) for key, item in items.items()}
        case {"object": [path, members]}:
            return _our_type(path)(**unpacked(members, revive))
    return value


def _our_type(path: str) -> Any:
    found = Code(path).load() if path.startswith("carscope.") else None
    is_ours = isinstance(found, type) and found.__module__.startswith("carscope.")
    if not (is_ours and (is_dataclass(found) or BaseModel in found.__mro__)):  # type: ignore[union-attr]
        raise CarscopeError(f"The step names {path}, which is not one of carscope's types.")
    return found

"""Sending a task's arguments to a worker as JSON, which can name only carscope's own code."""

from collections.abc import Callable, Mapping
from dataclasses import fields, is_dataclass
from typing import Any

from pydantic import BaseModel

from carscope.errors import CarscopeError
from carscope.storage.keys import InProcess
from carscope.storage.store import Ref
from carscope.util.discovery import Code


def packed(value: Any) -> Any:
    """Return ``value`` in JSON's types, each container tagged with what it was."""
    kind = f"{type(value).__module__}:{type(value).__name__}"
    match value:
        case None | bool() | int() | float() | str():
            return value
        case Ref():
            return {"ref": dict(value.files)}
        case Code():
            return {"code": value.path}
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
    """Undo ``packed``. ``revive`` builds a live object again here, from its type's name."""
    match value:
        case list():
            return [unpacked(item, revive) for item in value]
        case {"ref": files}:
            return Ref(files)
        case {"code": path}:
            _load_ours(path, callable)
            return Code(path)
        case {"live": [kind, digest]}:
            return InProcess(revive(kind), digest)
        case {"tuple": items}:
            return tuple(unpacked(items, revive))
        case {"dict": items}:
            return {key: unpacked(item, revive) for key, item in items.items()}
        case {"object": [path, members]}:
            return _load_ours(path, _is_record)(**unpacked(members, revive))
    return value


def _is_record(kind: Any) -> bool:
    is_type = isinstance(kind, type) and kind is not Code  # which would name anything, unchecked
    return is_type and (is_dataclass(kind) or issubclass(kind, BaseModel))


def _load_ours(path: str, is_allowed: Callable[[Any], bool]) -> Any:
    named: Any = Code(path).load() if path.startswith("carscope.") else None
    if not (is_allowed(named) and named.__module__.startswith("carscope.")):
        raise CarscopeError(f"The step names {path}, which is not one of carscope's types.")
    return named

"""Cache keys, made from parameters, the content of inputs and digests of code."""

import dataclasses
import hashlib
import json
from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel

from carscope.readers.raw_files import SourceFile, SourceFolder
from carscope.storage.code_digest import code_digest
from carscope.storage.store import Ref
from carscope.util.discovery import Code


@dataclasses.dataclass(frozen=True, eq=False)
class InProcess:
    """An object of this process, such as a user's model, which keys know by its digest."""

    value: Any
    digest: str


def key_of(*parts: Any) -> str:
    return hashlib.sha256(json.dumps(parts, default=_fingerprint).encode()).hexdigest()


def _fingerprint(value: Any) -> Any:
    match value:
        case Ref():
            return dict(value.files)
        case SourceFile() | SourceFolder() | InProcess():
            return value.digest
        case Code():
            return [value.path, code_digest(value.module)]
        case BaseModel():
            return value.model_dump(mode="json")
        case bytes():
            return hashlib.sha256(value).hexdigest()
        case Mapping():
            return dict(value)
    if hasattr(value, "columns"):  # a DataFrame; importing pandas would slow a repeated run
        return [list(value), hashlib.sha256(value.to_csv(index=False).encode()).hexdigest()]
    if hasattr(value, "tobytes"):
        return [value.shape, str(value.dtype), hashlib.sha256(value.tobytes()).hexdigest()]
    if dataclasses.is_dataclass(value):
        fields = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
        # Its methods run in the task that receives it.
        return [code_digest(type(value).__module__), fields]
    raise TypeError(f"A {type(value).__name__} cannot be part of a cache key.")

"""A batch of examples as they were given, for a model that does not take tensors."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import joblib
import numpy as np
import pandas as pd

from carscope.util.arrays import Array, as_numpy


@dataclass(frozen=True, eq=False)
class Given:
    examples: Any  # a DataFrame, array, tensor or list, or a tuple or dict of arrays

    @classmethod
    def joined(cls, parts: list[Any]) -> "Given":
        """From the examples of several batches."""
        first = parts[0]
        if isinstance(first, Mapping):
            return cls({name: cls.joined([own[name] for own in parts]).examples for name in first})
        if isinstance(first, tuple):
            return cls(tuple(cls.joined([*own]).examples for own in zip(*parts, strict=True)))
        if isinstance(first, list):
            return cls([example for part in parts for example in part])
        if isinstance(first, pd.DataFrame):
            return cls(pd.concat(parts, ignore_index=True))
        return cls(np.concatenate([*map(as_numpy, parts)]))

    def take(self, index: Array) -> "Given":
        return Given(_taken(self.examples, index))

    def digests(self) -> list[str]:
        """Of each example. They do not depend on the others in the batch."""
        return [joblib.hash(row) or "" for row in _rows(self.examples)]


def _taken(values: Any, index: Array) -> Any:
    if isinstance(values, Mapping):
        return {name: _taken(member, index) for name, member in values.items()}
    if isinstance(values, tuple):
        return tuple(_taken(member, index) for member in values)
    if isinstance(values, list):
        return [values[place] for place in index]
    return values.iloc[index] if isinstance(values, pd.DataFrame) else values[index]


def _rows(values: Any) -> list[Any]:
    if isinstance(values, Mapping | tuple):
        members = values.values() if isinstance(values, Mapping) else values
        return list(zip(*map(_rows, members), strict=True))
    if isinstance(values, pd.DataFrame):
        return [[*map(_cell, row)] for row in values.to_numpy(object).tolist()]
    return [*map(_cell, as_numpy(values))]


def _cell(value: Any) -> Any:
    if hasattr(value, "getbands"):  # a PIL image, less its metadata
        return value.mode, value.size, value.tobytes(), value.getpalette()
    if isinstance(value, np.ndarray):
        return np.ascontiguousarray(value)
    # One empty cell turns a column of whole numbers into floats.
    return int(value) if isinstance(value, float) and value.is_integer() else value

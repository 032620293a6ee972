"""Taking, joining and digesting the rows of a DataFrame, array or list, or of several arrays."""

import hashlib
import io
import pickle
from collections.abc import Mapping
from typing import Any

import joblib
import numpy as np
import pandas as pd

from carscope.util.arrays import Array, as_numpy
from carscope.util.wording import listed

ONE_BATCH = 1000  # cells, past which the two picklers differ
PLAIN = frozenset({str, int, float, bool, type(None)})


def joined_rows(parts: list[Any]) -> Any:
    first = parts[0]
    if isinstance(first, Mapping):
        return {name: joined_rows([part[name] for part in parts]) for name in first}
    if isinstance(first, tuple):
        return tuple(joined_rows([*members]) for members in zip(*parts, strict=True))
    if isinstance(first, list):
        return [example for part in parts for example in part]
    if isinstance(first, pd.DataFrame):
        return pd.concat(parts, ignore_index=True)
    return np.concatenate([*map(as_numpy, parts)])


def row_digests(values: Any) -> list[str]:
    """Digest each row, in a way that does not depend on the others."""
    return [*map(_digest, _rows(values))]


def _digest(row: Any) -> str:
    """Give ``joblib.hash``, which saved scans hold. Its pickler is Python, and so is slow."""
    if type(row) is not list or len(row) >= ONE_BATCH or not PLAIN.issuperset(map(type, row)):
        return joblib.hash(row) or ""
    pickler = pickle.Pickler(stream := io.BytesIO(), 3)
    pickler.fast = True  # joblib memoises the list alone
    pickler.dump(row)
    content = stream.getvalue().replace(b"]", b"]q\0", 1)
    return hashlib.md5(content, usedforsecurity=False).hexdigest()


def differences(before: Mapping[Any, Any], after: Mapping[Any, Any]) -> list[str]:
    """Write out, for each of two rows, the cells in which they differ."""

    def text(value: Any) -> str:
        return f"{value:.4g}" if isinstance(value, float | np.floating) else str(value)

    changed = [name for name in before if text(before[name]) != text(after.get(name))]
    return [
        listed(f"{name} = {text(row.get(name))}" for name in changed) for row in (before, after)
    ]


def rows_at(values: Any, index: Array) -> Any:
    if isinstance(values, Mapping):
        return {name: rows_at(member, index) for name, member in values.items()}
    if isinstance(values, tuple):
        return tuple(rows_at(member, index) for member in values)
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

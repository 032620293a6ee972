"""Reading a label, a group or another value for each example."""

from collections.abc import Hashable
from typing import Any

import numpy as np
import pandas as pd

from carscope.errors import InputError
from carscope.util.arrays import Array, as_numpy


def per_example(values: Any, count: int, what: str, *, complete: bool) -> Array:
    """Return ``values`` as an array with a row for each of ``count`` examples."""
    plain = as_numpy(values)
    is_listed = isinstance(plain, list | tuple)
    if is_listed or (np.ndim(plain) == 1 and np.asarray(plain).dtype == object):
        plain = [as_numpy(value) for value in plain]
        plain = [*map(as_set, plain)] if not complete and are_sets(plain) else plain
    array = np.asarray(plain)
    if array.dtype.kind not in "biuf":
        array = np.asarray(plain, dtype=object)
    if array.ndim == 0 or len(array) != count or (complete and array.ndim > 1):
        raise InputError(
            f"{what} has shape {array.shape}. Give one for each of {count:,} examples, which lie "
            "along the inputs' first dimension."
        )
    if complete and (missing := np.flatnonzero(pd.isna(array))).size:
        raise InputError(
            f"{len(missing):,} of the {what} are missing, the first at position {missing[0]}. "
            "Give each example one, its own if need be."
        )
    return array


def as_set(classes: Any) -> frozenset[Any] | None:
    return None if classes is None else frozenset(np.ravel([*classes]).tolist())


def are_sets(labels: list[Any]) -> bool:
    """Whether each lists its example's classes. Rows of numbers of one length are columns."""
    lists = [some for some in labels if some is not None]
    if not lists or not all(
        isinstance(some, list | tuple | set | frozenset) or np.ndim(some) == 1 for some in lists
    ):
        return False
    are_no_columns = len({*map(len, lists)}) > 1 or any(
        isinstance(some, set | frozenset) or (len(some) > 1 and isinstance(some[0], str))
        for some in lists
    )
    return are_no_columns and all(isinstance(name, Hashable) for some in lists for name in some)

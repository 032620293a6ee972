"""Single examples as the user gave them, before any preprocessing."""

import copy
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
import torch

from carscope.errors import InputError


def copied(example: Any) -> Any:
    """A copy that an edit may change in place."""
    if isinstance(example, torch.Tensor):
        return example.detach().clone()  # deepcopy would copy all that it is a view of
    if isinstance(example, tuple):
        return getattr(example, "_make", tuple)(map(copied, example))
    if isinstance(example, Mapping):
        return {key: copied(member) for key, member in example.items()}
    return copy.deepcopy(example)


def stacked_like(examples: Sequence[Any], like: Any) -> Any:
    """Rows as one tensor or array, with the type and precision of ``like``."""
    if not getattr(like, "ndim", 0):
        return like  # a setting that all examples share
    if torch.is_tensor(like):
        rows: Any = torch.stack([torch.as_tensor(row, device=like.device) for row in examples])
        return rows.to(like.dtype) if like.is_floating_point() else rows
    rows = np.stack([np.asarray(row) for row in examples])
    return rows.astype(like.dtype) if like.dtype.kind == "f" else rows


def table_like(rows: Sequence[Any], like: pd.DataFrame) -> pd.DataFrame:
    """Rows as a table with the columns of ``like``, and its types wherever they hold the values."""
    for row in rows:
        if not isinstance(row, pd.Series | Mapping) or set(row.keys()) != set(like):
            raise InputError(
                "An edit of a table must return the whole row, as a Series or a dict, with the "
                "columns that it was given."
            )
    table = pd.DataFrame([dict(row) for row in rows], columns=like.columns)
    for name, dtype in like.dtypes[like.dtypes != table.dtypes].items():
        cells = table[name]
        if (
            isinstance(dtype, pd.CategoricalDtype)
            and not cells.dropna().isin(dtype.categories).all()
        ):
            raise InputError(
                f"An edit gave column {name!r} a value that is not among its categories. Use one "
                f"of: {', '.join(map(str, dtype.categories[:12]))}."
            )
        with suppress(TypeError, ValueError):
            converted = cells.astype(dtype)
            if dtype.kind == "f" or (converted == cells)[cells.notna()].all():
                table[name] = converted
    return table

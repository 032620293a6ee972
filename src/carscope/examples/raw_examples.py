"""Single examples as the user gave them, before any preprocessing."""

import copy
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch.utils.data import default_collate

from carscope.errors import InputError, first_line
from carscope.pytorch.batch import UnstackableError


def copied(example: Any) -> Any:
    """A copy that an edit may change in place."""
    if isinstance(example, torch.Tensor):
        return example.detach().clone()  # deepcopy would copy all that it is a view of
    if isinstance(example, pd.Series):
        return example.copy()
    if isinstance(example, tuple):
        return getattr(example, "_make", tuple)(map(copied, example))
    if isinstance(example, Mapping):
        return {key: copied(member) for key, member in example.items()}
    return copy.deepcopy(example)


def stacked_items(items: list[Any], what: str) -> Any:
    try:
        return default_collate(items)
    except (RuntimeError, TypeError) as error:
        shapes = [*map(_shapes, items)]
        if len(common := Counter(shapes).most_common()) > 1:
            raise UnstackableError(
                {shapes.index(common[n][0]): common[n][0] for n in (-1, 0)}
            ) from None
        raise InputError(
            f"The examples in {what} cannot be stacked: {first_line(error)}. Preprocess them into "
            "tensors of one size, or pass a DataLoader whose collate_fn pads them."
        ) from None


def _shapes(item: Any) -> str:
    if isinstance(item, tuple | list | Mapping):
        members = item.values() if isinstance(item, Mapping) else item
        return " and ".join(filter(None, map(_shapes, members)))
    return str(tuple(item.shape)) if getattr(item, "ndim", 0) else ""


def stacked_like(examples: Sequence[Any], like: Any) -> Any:
    """Rows as one tensor or array, with the type and precision of ``like``."""
    if not getattr(like, "ndim", 0):
        return like  # a setting that all examples share
    if torch.is_tensor(like):
        rows: Any = torch.stack([torch.as_tensor(row, device=like.device) for row in examples])
        return rows.to(like.dtype) if like.is_floating_point() else rows
    rows = np.stack([np.asarray(row) for row in examples])
    return rows.astype(like.dtype) if like.dtype.kind == "f" else rows


def row_reader(table: pd.DataFrame) -> Callable[[int], pd.Series]:
    """Rows as Series of objects, so that whole numbers stay whole."""
    columns = [cells.array for _, cells in table.items()]

    def read(index: int) -> pd.Series:
        cells = [column[index] for column in columns]
        plain = [cell.item() if isinstance(cell, np.generic) else cell for cell in cells]
        return pd.Series(plain, table.columns, dtype=object, name=table.index[index])

    return read


def table_like(rows: Sequence[Any] | pd.DataFrame, like: pd.DataFrame) -> pd.DataFrame:
    """Rows as a table with the columns of ``like``, and its types wherever they hold the values."""
    table = rows.reset_index(drop=True) if isinstance(rows, pd.DataFrame) else _table(rows, like)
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


def _table(rows: Sequence[Any], like: pd.DataFrame) -> pd.DataFrame:
    columns, records = set(like), [*map(_record, rows)]
    for record in records:
        if record is None or record.keys() != columns:
            raise InputError(
                "An edit of a table must return the whole row, as a Series or a dict, with the "
                "columns that it was given."
            )
    return pd.DataFrame(records, columns=like.columns)


def _record(row: Any) -> dict[Any, Any] | None:
    if isinstance(row, pd.Series):
        return dict(zip(row.index.tolist(), row.tolist(), strict=True))
    return dict(row) if isinstance(row, Mapping) else None

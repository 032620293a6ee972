"""Setting a column of a table."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import torch

from carscope.edits.arguments import checked
from carscope.errors import InputError, unknown
from carscope.intake.concepts import Concept
from carscope.model.raw_examples import copied


@checked
def column(name: str | int, absent: Any, present: Any) -> Concept:
    """Compare every row with the column set to ``present``, and with it set to ``absent``.

    ``name`` is a DataFrame's column, or a position in the rows of an array or tensor. No other
    column changes, even one that follows from this one.

    Examples
    --------
    >>> import carscope
    >>> carscope.edits.column("sex", "Female", "Male").add({"age": 39, "sex": "Female"})
    {'age': 39, 'sex': 'Male'}
    """
    if str(absent) == str(present):
        raise InputError(f"The edit of column {name!r} has {absent!r} twice. Give two values.")
    return Concept(add=partial(_set, name, present), remove=partial(_set, name, absent))


def in_cell(name: str, edit: Callable[[str], str], row: Any) -> Any:
    """The row, with one cell of text edited. An empty cell stays empty."""
    if not isinstance(row, pd.Series | Mapping):
        raise InputError(f"The examples have no column {name!r}. Pass the inputs as a DataFrame.")
    cell: Any = row.get(name)
    return _set(name, cell if pd.isna(cell) else edit(cell), row)


def _set(name: str | int, value: Any, row: Any) -> Any:
    if isinstance(row, pd.Series | Mapping):
        if name not in row:
            raise unknown("column", name, map(str, dict(row)), where=" among the model's inputs")
        changed = row.astype(object) if isinstance(row, pd.Series) else dict(row)
        changed[name] = value
        return changed
    is_row = isinstance(row, np.ndarray | torch.Tensor) and row.ndim == 1
    if not (is_row and isinstance(name, int) and -len(row) <= name < len(row)):
        raise InputError(
            f"The examples have no column {name!r}. Pass the inputs as a DataFrame, or give the "
            "column's position in rows of numbers."
        )
    changed = copied(row)
    changed[name] = value
    if not np.isclose(float(changed[name]), float(value), rtol=0.01):
        raise InputError(f"Rows of {row.dtype} cannot hold {value!r}. Pass the inputs as floats.")
    return changed

"""The exact remedies: an estimator that is never shown a column or word cannot use it."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from carscope.concepts.edits import Edits
from carscope.estimators import Cells, Deleted

MOST_SETTINGS = 12  # that a model is averaged over


@dataclass(frozen=True)
class Hidden:
    """What must be kept from the model, for every edited concept at once."""

    blank: Cells  # one value for each column
    settings: list[Cells]  # the columns' usual values
    shares: list[float]
    deleted: Deleted


def hidden_of(edits: Iterable[Edits], examples: Any, read: Iterable[Any]) -> Hidden | None:
    """Find what to hide among the columns that are ``read``. None if an edit cannot be hidden."""
    edits = [*edits]
    if not edits or not all(edit.columns or edit.words for edit in edits):
        return None
    read = {*read}
    if any(isinstance(edit.text_column, int) and not read for edit in edits):  # of a pair
        return None
    columns = [*dict.fromkeys(name for edit in edits for name in edit.columns if name in read)]
    deleted = [
        (edit.text_column, [*edit.words])
        for edit in edits
        if edit.words and edit.text_column in (None, *read)
    ]
    if not columns:
        return Hidden({}, [{}], [1.0], deleted)
    table = pd.DataFrame(examples)[columns]
    table = table.astype({name: "str" for name in table if table[name].dtype.kind == "M"})
    counts = table.groupby(columns, dropna=False, observed=True, sort=False).ngroup()
    if counts.nunique() <= MOST_SETTINGS:
        _, places, shares = np.unique(counts, return_index=True, return_counts=True)
    else:  # evenly through the rows, in the order of their values
        order = table.reset_index(drop=True).sort_values(columns).index.to_numpy()
        places = order[((np.arange(MOST_SETTINGS) + 0.5) * len(order) / MOST_SETTINGS).astype(int)]
        shares = np.ones(len(places), int)
    settings = table.iloc[places].to_dict("records")
    blank = {name: _blank(cells) for name, cells in table.items()}
    return Hidden(blank, settings, (shares / shares.sum()).tolist(), deleted)


def _blank(cells: pd.Series) -> Any:
    """Choose a column's stand-in: zero if it can be, so a linear model gives it no weight."""
    if cells.dtype.kind in "biuf" and cells.min() <= 0 <= cells.max():
        return np.zeros((), getattr(cells.dtype, "numpy_dtype", cells.dtype)).item()
    return [*cells.mode().tolist(), np.nan][0]

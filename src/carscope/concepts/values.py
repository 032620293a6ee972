"""A concept that is given as each audited example's value, such as its site."""

from typing import Any

import numpy as np
import pandas as pd

from carscope.errors import InputError
from carscope.examples.base import Examples
from carscope.util.arrays import Array, as_numpy
from carscope.util.wording import counted, quoted, value_names

FEWEST, MOST_VALUES, BANDS = 10, 20, 5  # examples of a value; values; of a range of numbers
RARER = "rarer values"


def as_category(values: Any, data: Examples) -> pd.Series | None:
    """None if ``values`` are a mask, or examples."""
    if not isinstance(values, pd.Series | pd.Categorical):
        values = as_numpy(values)
        flat = isinstance(values, np.ndarray) and values.ndim == 1
        if not (flat or (isinstance(values, list) and all(map(pd.api.types.is_scalar, values)))):
            return None
    cells = pd.Series(values).reset_index(drop=True).infer_objects()
    known = cells.dropna()
    if len(cells) != len(data) or not known.map(pd.api.types.is_scalar).astype(bool).all():
        return None
    if known.isin([0, 1]).all():
        return None
    # Strings that seldom repeat are texts or the names of files.
    seldom = cells.dtype.kind not in "iufM" and known.nunique() > len(known) / 2
    return None if seldom and data.are_strings else cells


def rows_by_value(cells: pd.Series, concept: str) -> tuple[dict[str, Array], list[str]]:
    """The commonest value first, or bands of numbers in order, and remarks on any left out."""
    if cells.dtype.kind in "iufM" and cells.nunique() > MOST_VALUES:
        bands = cells.groupby(np.ceil(BANDS * cells.rank(pct=True)))
        limits = [value_names(sorted({*band.agg(["min", "max"]).tolist()})) for _, band in bands]
        rows = dict(zip(map(" to ".join, limits), bands.indices.values(), strict=True))
    else:
        counts = cells.value_counts().head(MOST_VALUES)
        common = counts.index[counts >= FEWEST].tolist()
        members = [np.flatnonzero(cells.isin([value])) for value in common]
        rows = dict(zip(value_names(common), members, strict=True))
        rows.setdefault(RARER, np.flatnonzero(cells.notna() & ~cells.isin(common)))
    rows = {value: index for value, index in rows.items() if len(index) >= FEWEST}
    if len(rows) < 2:
        raise InputError(
            f"Concept {concept!r} needs two values with {FEWEST} examples each. Add examples, or "
            "merge some of its values."
        )
    left_out = len(cells) - sum(map(len, rows.values()))
    remark = (
        f"Concept {quoted(concept)} leaves out {counted(left_out, 'example')} with no value, or "
        "with one too rare to test."
    )
    return rows, [remark] * bool(left_out)

"""The examples that each concept's verdict compares, as a table and back."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from carscope.util.arrays import Array


@dataclass(frozen=True)
class Sides:
    concept: str
    present: Array  # rows of the dataset
    absent: Array
    paired: bool  # the two line up


def comparison_table(concepts: Mapping[str, tuple[Array, Array, bool]]) -> pd.DataFrame:
    """From each concept's rows with it, its rows without it, and whether they are paired."""
    parts = [
        pd.DataFrame({"concept": name, "row": rows, "has_concept": has_concept, "paired": paired})
        for name, (present, absent, paired) in concepts.items()
        for rows, has_concept in ((present, True), (absent, False))
    ]
    parts = parts or [pd.DataFrame(columns=["concept", "row", "has_concept", "paired"])]
    types = {"row": np.int64, "has_concept": bool, "paired": bool}
    return pd.concat(parts, ignore_index=True).astype(types)


def each_comparison(table: pd.DataFrame) -> Iterator[Sides]:
    for name, own in table.groupby("concept", sort=False):
        rows, has_concept = own["row"].to_numpy(), own["has_concept"].to_numpy()
        yield Sides(name, rows[has_concept], rows[~has_concept], bool(own["paired"].all()))

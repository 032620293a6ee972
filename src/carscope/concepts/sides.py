"""The examples that each concept's verdict compares, as a table and back."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from carscope.util.arrays import Array

NO_ORIGIN = -1
COLUMNS = {
    "concept": str,
    "row": np.int64,
    "has_concept": bool,
    "paired": bool,
    "value": str,
    "origin": np.int64,
}


@dataclass(frozen=True)
class Sides:
    """With several values, ``absent`` has the first one's rows and ``present`` the last one's."""

    concept: str
    present: Array  # rows of the dataset
    absent: Array
    paired: bool  # the sides line up
    values: Mapping[str, Array] = field(default_factory=dict)
    origins: Array | None = None  # for an edit, the example that each pair was made from

    @classmethod
    def of_values(
        cls, concept: str, values: Mapping[str, Array], paired: bool, origins: Array | None = None
    ) -> "Sides":
        first, *_, last = values.values()
        return cls(concept, last, first, paired, values, origins)

    @property
    def versions(self) -> list[Array]:
        """The rows with each value, or without the concept and then with it."""
        return [*self.values.values()] or [self.absent, self.present]

    @property
    def labelled_by(self) -> list[Array]:
        """The rows whose labels ``versions`` have. An edit may happen to equal another example."""
        return [rows if self.origins is None else self.origins for rows in self.versions]

    def between(self, absent: str, present: str) -> "Sides":
        return replace(self, present=self.values[present], absent=self.values[absent], values={})

    def unobserved(self) -> "Sides":
        """The concept among examples of which nothing says who has it."""
        return Sides(self.concept, self.present[:0], self.absent[:0], False)

    def pairs_at(self, places: Array) -> "Sides":
        return replace(
            self,
            present=self.present[places],
            absent=self.absent[places],
            values={value: rows[places] for value, rows in self.values.items()},
            origins=None if self.origins is None else self.origins[places],
        )


def comparison_table(comparisons: Iterable[Sides]) -> pd.DataFrame:
    parts = []
    for sides in comparisons:
        listed = [(rows, True, value) for value, rows in sides.values.items()]
        for rows, has_concept, value in listed or [
            (sides.present, True, ""),
            (sides.absent, False, ""),
        ]:
            origins = NO_ORIGIN if sides.origins is None else sides.origins
            cells = sides.concept, rows, has_concept, sides.paired, value, origins
            parts.append(pd.DataFrame(dict(zip(COLUMNS, cells, strict=True))))
    return pd.concat(parts or [pd.DataFrame(columns=[*COLUMNS])], ignore_index=True).astype(COLUMNS)


def each_comparison(table: pd.DataFrame) -> Iterator[Sides]:
    for name, members in table.groupby("concept", sort=False):
        paired, by_value = bool(members["paired"].all()), members.groupby("value", sort=False)
        values = {value: part["row"].to_numpy() for value, part in by_value}
        rows, has_concept = members["row"].to_numpy(), members["has_concept"].to_numpy()
        origins = members["origin"].to_numpy()[: len(rows) // max(len(values), 2)]
        origins = None if members["origin"].iloc[0] == NO_ORIGIN else origins
        if len(values) > 1:
            yield Sides.of_values(name, values, paired, origins)
        else:
            yield Sides(name, rows[has_concept], rows[~has_concept], paired, origins=origins)

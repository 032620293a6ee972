"""A concept that some examples happen to have, and others to lack."""

from typing import Self

import numpy as np
import pandas as pd

from carscope.concepts.definition import FEWEST, ConceptRows, Definition, Side
from carscope.concepts.sides import Sides
from carscope.concepts.values import rows_by_value
from carscope.examples.base import Examples
from carscope.examples.registry import ExampleRegistry
from carscope.util import progress
from carscope.util.arrays import Array


class ByObservation(Definition):
    paired = False

    @classmethod
    def of_category(cls, data: Examples, cells: pd.Series, name: str, meaning: str) -> Self:
        """Its regions tell the first value from all the others."""
        rows, remarks = rows_by_value(cells, name)
        first, *others = rows.values()
        values = {value: Side(data, places) for value, places in rows.items()}
        sides = Side(data, first), Side(data, np.concatenate(others))
        return cls(*sides, meaning, values=values, remarks=remarks)

    @classmethod
    def of_mask(cls, data: Examples, has_concept: Array, meaning: str) -> Self:
        """``has_concept`` is 1, 0 or NaN for each of the data's rows."""
        positives, negatives = (Side(data, np.flatnonzero(has_concept == side)) for side in (1, 0))
        return cls(positives, negatives, meaning)

    def read(
        self,
        registry: ExampleRegistry,
        name: str,
        random: np.random.Generator,
        most: int,
        compared: int,
    ) -> ConceptRows:
        def admitted(side: Side) -> dict[int, str]:
            elsewhere = side.source is not registry.data
            return _admit(registry, name, side, max(most, elsewhere * compared // 2), random)

        for side in self.values.values():  # a rare value may have few examples among those audited
            _admit(registry, name, side, max(most // len(self.values), FEWEST), random)
        positives = admitted(self.positives)
        if self.negatives is None:
            taken = {registry.digests[row] for row in positives}
            # Positives that were not read could be among the data too; the note says to check.
            others = [row for row in registry.scored if registry.digests[row] not in taken]
            first, second = np.array([*positives], int), np.array(others, int)
            return ConceptRows(first[:most], second, Sides(name, first, second, False))
        negatives = admitted(self.negatives)
        for row in (both := [row for row in positives if row in negatives]):
            registry.problems.add("both_sides", positives[row], name, f"as {negatives[row]}")
        first, second = (
            np.array([r for r in side if r not in both], int) for side in (positives, negatives)
        )
        return ConceptRows(first[:most], second[:most], Sides(name, first, second, False))

    def compared(self, registry: ExampleRegistry, rows: ConceptRows) -> Sides:
        """A mask covers every audited example that was read, and not only those drawn from it."""
        name, truth = rows.compared.concept, self.truth(registry, rows)
        if self.values:
            by_value = {
                value: np.flatnonzero(np.isin(registry.data_rows, side.places))
                for value, side in self.values.items()
            }
            return Sides.of_values(name, by_value, paired=False)
        present = np.flatnonzero(truth == 1)
        absent = np.union1d(np.flatnonzero(truth == 0), rows.compared.absent)
        return Sides(name, present, np.setdiff1d(absent, present), False)

    def is_known_for_all(self, data: Examples) -> bool:
        marked = sum(len(side.places) for side in self.sides if side.source is data)
        return bool(self.values) or marked >= len(data)


def _admit(
    registry: ExampleRegistry, name: str, side: Side, most: int, random: np.random.Generator
) -> dict[int, str]:
    """Add up to ``most`` of a side's examples. Return their rows, each with its name."""
    order = random.permutation(len(side.places))
    if side.source is registry.data:  # those already in the dataset cost nothing more
        known = np.isin(side.places[order], registry.data_rows)
        order = np.concatenate([order[known], order[~known]])
    rows: dict[int, str] = {}
    registry.read_ahead(side.source, side.places[order[:most]].tolist())
    for place in order:
        if len(rows) == most:
            break
        progress.display().advance(len(rows), min(most, len(order)), "examples")
        example = side.source.name(int(side.places[place]))
        if (row := side.admit(registry, name, place)) in rows:
            registry.problems.add("duplicate", example, name, f"as {rows[row]}")
        elif row is not None:
            rows[row] = example
            if side.lacks_group(registry, place, row):
                registry.problems.add("ungrouped", example, name)
    return rows

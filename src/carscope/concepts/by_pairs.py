"""A concept that is given as versions of each example, which differ only in it."""

from collections.abc import Iterator, Sequence
from typing import ClassVar, NamedTuple

import numpy as np

from carscope.concepts.definition import ConceptRows, Definition
from carscope.concepts.sides import Sides
from carscope.errors import InputError
from carscope.examples.registry import AHEAD, ExampleRegistry
from carscope.util import progress
from carscope.util.arrays import Array

MOST_VERSIONS = 100_000  # of all the examples together, for a concept with several values


class Versions(NamedTuple):
    rows: list[int]  # one for each of the concept's sides
    origin: int  # the example that they were made from, or else the first of them
    name: str


class ByPairs(Definition):
    paired = True
    identical: ClassVar[str] = "both_sides"  # the problem with versions that do not differ

    def read(
        self,
        registry: ExampleRegistry,
        name: str,
        random: np.random.Generator,
        most: int,
        compared: int,
    ) -> ConceptRows:
        """The probes take pairs that share no example, and the verdict takes any."""
        compared = min(compared, MOST_VERSIONS // len(self.values)) if self.values else compared
        every: list[Versions] = []
        distinct: list[tuple[int, int]] = []
        used: set[int] = set()
        for pair in self.pairs(registry, name, random.permutation(self.numbers(registry))):
            every.append(pair)
            ends = pair.rows[-1], pair.rows[0]
            if len(distinct) < most and used.isdisjoint(ends) and ends[0] != ends[1]:
                distinct.append(ends)
                used |= {*ends}
            elif len(distinct) < most and not self.edits:
                registry.problems.add("shared", pair.name, name)
            if len(distinct) == most and len(every) >= compared:
                break
        positives, negatives = np.array(distinct, int).reshape(-1, 2).T
        self.check_first(registry, name, every[:1])
        return ConceptRows(positives, negatives, self.as_sides(name, every[:compared]))

    def numbers(self, registry: ExampleRegistry) -> Array:
        """List the pairs that an audit may draw."""
        return np.arange(len(self.positives.places))

    def pairs(self, registry: ExampleRegistry, name: str, numbers: Array) -> Iterator[Versions]:
        """Yield those of these pairs whose versions differ. They are read as they are asked for."""
        counts = [len(side.places) if side else 0 for side in (self.positives, self.negatives)]
        if self.negatives is None or counts[0] != counts[1]:
            raise InputError(
                f"Concept {name!r} is paired, but has {counts[0]:,} positives and {counts[1]:,} "
                "negatives. Give each positive its negative, in the same order."
            )
        sides = self.sides[::-1]
        for done, number in enumerate(progress.track(numbers.tolist(), "pairs")):
            for side in sides if done % AHEAD == 0 else ():
                registry.read_ahead(side.source, side.places[numbers[done : done + AHEAD]].tolist())
            read = [side.admit(registry, name, number) for side in sides]
            if len(rows := [row for row in reversed(read) if row is not None]) < len(sides):
                continue
            if len({registry.digests[row] for row in rows}) == 1:
                registry.problems.add(self.identical, self.pair_name(number), name)
                continue
            origin = self.origin(registry, name, number, rows)
            registry.relate([origin, *rows])
            yield Versions(rows, origin, self.pair_name(number))

    def pair_name(self, number: int) -> str:
        return self.positives.source.name(int(self.positives.places[number]))

    def origin(self, registry: ExampleRegistry, name: str, number: int, rows: list[int]) -> int:
        """Find the row whose label and group a pair's versions share."""
        sides = zip(self.sides, rows, strict=True)
        if all(side.lacks_group(registry, number, row) for side, row in sides):
            registry.problems.add("ungrouped", self.pair_name(number), name)
        return rows[0]

    def check_first(self, registry: ExampleRegistry, name: str, pairs: list[Versions]) -> None:
        """Look at the first pair, if there is one, for a mistake that all would share."""

    def as_sides(self, name: str, pairs: Sequence[Versions]) -> Sides:
        rows = np.array([pair.rows for pair in pairs], int).reshape(-1, len(self.sides)).T
        origins = np.array([pair.origin for pair in pairs], int) if self.edits else None
        values = dict(zip(self.values, rows, strict=False))
        return Sides(name, rows[-1], rows[0], True, values, origins)

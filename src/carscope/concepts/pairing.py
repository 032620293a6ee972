"""Reading a concept's pairs: the versions of one example that differ only in the concept."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from carscope.concepts.concept import Definition, Side
from carscope.concepts.sides import Sides
from carscope.errors import InputError
from carscope.examples.registry import AHEAD, ExampleRegistry
from carscope.pytorch.batch import Source
from carscope.util import progress
from carscope.util.arrays import Array


class Versions(NamedTuple):
    rows: list[int]  # one for each of the concept's sides
    origin: int  # the example that they were made from, or else the first of them
    name: str


def each_pair(
    registry: ExampleRegistry, name: str, concept: Definition, places: Array, unedited: Source
) -> Iterator[Versions]:
    """Those at ``places`` whose versions differ. They are read as they are asked for."""
    counts = [len(side.index) if side else 0 for side in (concept.positives, concept.negatives)]
    if concept.negatives is None or counts[0] != counts[1]:
        raise InputError(
            f"Concept {name!r} is paired, but has {counts[0]:,} positives and {counts[1]:,} "
            "negatives. Give each positive its negative, in the same order."
        )
    sides, source = concept.sides[::-1], unedited if concept.edited else concept.positives.source
    for done, place in enumerate(progress.track(places.tolist(), "pairs")):
        for side in sides if done % AHEAD == 0 else ():
            registry.read_ahead(side.source, side.index[places[done : done + AHEAD]].tolist())
        read = [admit(registry, name, side, place) for side in sides]
        if len(rows := [row for row in reversed(read) if row is not None]) < len(sides):
            continue
        example = source.name(int(sides[0].index[place]))
        if len({registry.digests[row] for row in rows}) == 1:
            registry.problems.add("unchanged" if concept.edited else "both_sides", example, name)
            continue
        origin = registry.admit(unedited, place) or 0 if concept.edited else rows[0]
        if not concept.edited and all(
            is_ungrouped(registry, side, place, row)
            for side, row in zip(concept.sides, rows, strict=True)
        ):
            registry.problems.add("ungrouped", example, name)
        registry.relate([origin, *rows])
        yield Versions(rows, origin, example)


def as_sides(name: str, concept: Definition, pairs: Sequence[Versions]) -> Sides:
    rows = np.array([pair.rows for pair in pairs], int).reshape(-1, len(concept.sides)).T
    origins = np.array([pair.origin for pair in pairs], int) if concept.edited else None
    return Sides(
        name, rows[-1], rows[0], True, dict(zip(concept.values, rows, strict=False)), origins
    )


def admit(registry: ExampleRegistry, name: str, side: Side, place: int) -> int | None:
    index = int(side.index[place])
    if (row := registry.admit(side.source, index, name)) is None:
        return None
    if side.groups is not None and side.groups[place] is not None:
        registry.join_group(row, side.groups[place])
    if side.labels is not None and registry.labels[row] is None:
        registry.labels[row] = side.labels[place]
    return row


def is_ungrouped(registry: ExampleRegistry, side: Side, place: int, row: int) -> bool:
    given = side.groups is not None and side.groups[place] is not None
    return registry.data.groups is not None and registry.data_rows[row] < 0 and not given

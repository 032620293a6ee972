"""A concept that is made by editing the audited examples."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from carscope.concepts.by_pairs import ByPairs, Versions
from carscope.concepts.definition import FEWEST, ConceptRows, Side
from carscope.concepts.edits import Edits
from carscope.errors import InputError
from carscope.examples.base import Examples
from carscope.examples.registry import ExampleRegistry
from carscope.examples.tables import Rows
from carscope.util.arrays import Array
from carscope.util.spelling import folded
from carscope.util.wording import counted, quoted


@dataclass(frozen=True, eq=False, kw_only=True)
class ByEdit(ByPairs):
    unedited: Examples
    edits: Edits

    identical = "unchanged"

    @classmethod
    def of(cls, data: Examples, edits: Edits, name: str, meaning: str) -> Self:
        sides = [*map(Side.whole, edits.versions(data, name))]
        values = dict(zip(edits.values, sides, strict=False))
        about: dict[str, Any] = {"values": values, "remarks": edits.remarks, "edits": edits}
        return cls(sides[-1], sides[0], meaning, unedited=data, **about)

    def numbers(self, registry: ExampleRegistry) -> Array:
        return np.array(registry.data_rows)[registry.scored]

    def pair_name(self, number: int) -> str:
        return self.unedited.name(number)

    def origin(self, registry: ExampleRegistry, name: str, number: int, rows: list[int]) -> int:
        return registry.admit(self.unedited, number) or 0

    def check_first(self, registry: ExampleRegistry, name: str, pairs: list[Versions]) -> None:
        if isinstance(self.unedited, Rows):
            for row in (row for pair in pairs for row in pair.rows[::-1]):
                edited, table = registry.inputs().raw(row), self.unedited.frame
                registry.problems.remarks += _unseen_values(table, edited, name, self.edits)

    def truth(self, registry: ExampleRegistry, rows: ConceptRows) -> Array:
        """An example that an edit leaves as it is was on that edit's side already.

        That an edit changes an example says little: a mark can be drawn over another mark. It
        counts only if the edit leaves others alone, and so is seen to look for the concept.
        """
        truth, places = self.drawn_truth(registry, rows), self.numbers(registry).tolist()
        digests = np.array(registry.digests)[registry.scored]

        def unchanged(side: Side) -> Array:
            if side.source is registry.data:  # there is no such edit
                return np.zeros(len(places), bool)
            return digests == registry.digests_of(side.source, places)

        lacks, has, otherwise = unchanged(self.sides[0]), unchanged(self.sides[-1]), np.nan
        if self.edits.each[0] is None:
            # A swap of words also leaves alone a text with neither. Ready insertions have variants.
            has &= bool(self.edits.variants)
            otherwise = 0 if has.any() else np.nan
        elif self.edits.each[-1] is None and lacks.any():
            otherwise = 1
        truth[registry.scored] = np.select([lacks, has], [0, 1], otherwise)
        return truth

    def too_few(self, name: str, rows: ConceptRows) -> str:
        pairs = counted(len(rows.positives), "distinct pair")
        return (
            f"The edit of concept {quoted(name)} gives {pairs}, and {FEWEST} are the fewest. Audit "
            "more examples that it changes."
        )


def _unseen_values(table: pd.DataFrame, row: Any, concept: str, edits: Edits) -> list[str]:
    """Note a category in an edited row that its column never holds. A model may ignore it."""
    notes = []
    for name, value in dict(row).items():
        if (
            isinstance(value, str)
            and name != edits.text_column
            and not (table[name] == value).any()
        ):
            if table[name].nunique() > table[name].count() / 2:  # free text, which seldom repeats
                continue
            known = {folded(str(other)): other for other in table[name].dropna().unique()}
            start = f"Concept {concept!r} sets column {name!r} to {value!r}"
            if folded(value) in known:
                raise InputError(f"{start}. Write it as the table does: {known[folded(value)]!r}.")
            notes.append(f"{start}, which no row has. Check that the model knows that value.")
    return notes

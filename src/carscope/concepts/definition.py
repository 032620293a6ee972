"""What every kind of concept can do, once it is tied to the audited examples."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import ClassVar, NamedTuple

import numpy as np

from carscope.concepts.edits import Edits
from carscope.concepts.sides import Sides
from carscope.examples.base import Examples
from carscope.examples.registry import ExampleRegistry
from carscope.util.arrays import Array
from carscope.util.wording import counted, quoted

FEWEST = 10  # examples a side
# Whether a concept causes the label: the user's word, or why carscope takes it not to, or unknown.
Premise = bool | str | None
BY_SCAN, BY_REPAIR = "as the scan that found it assumes", "as a repair assumes"


class Side(NamedTuple):
    """The examples that have one of a concept's values."""

    source: Examples
    places: Array

    @classmethod
    def whole(cls, source: Examples) -> "Side":
        return cls(source, np.arange(len(source)))

    def admit(self, registry: ExampleRegistry, concept: str, number: int) -> int | None:
        """Add one of them to the audit, and return its row unless it cannot be read."""
        source, place = self.source, int(self.places[number])
        if (row := registry.admit(source, place, concept)) is None:
            return None
        if source.groups is not None and source.groups[place] is not None:
            registry.join_group(row, source.groups[place])
        if source.labels is not None and registry.labels[row] is None:
            registry.labels[row] = source.labels[place]
        return row

    def lacks_group(self, registry: ExampleRegistry, number: int, row: int) -> bool:
        """Whether the audited examples have groups, and this one has none."""
        groups = self.source.groups
        is_given = groups is not None and groups[self.places[number]] is not None
        return registry.data.groups is not None and registry.data_rows[row] < 0 and not is_given


class ConceptRows(NamedTuple):
    """The rows that a concept's sets are drawn from. If it is paired, the two sides line up."""

    positives: Array
    negatives: Array
    compared: Sides  # the same for its verdict, which takes more


@dataclass(frozen=True, eq=False)
class Definition(ABC):
    """A concept's two or more values, and a way to get examples with each."""

    positives: Side
    negatives: Side | None
    meaning: str  # for the report
    _: KW_ONLY
    values: Mapping[str, Side] = field(default_factory=dict)  # if it has several
    causes_label: Premise = None
    remarks: Sequence[str] = ()
    edits: Edits | None = None  # if it is made by editing
    column: Edits | None = None  # for a repair: if it is observed, but is one of the model's inputs

    paired: ClassVar[bool]

    @property
    def sides(self) -> list[Side]:
        """Those of each value, or without the concept and then with it."""
        return [*self.values.values()] or [*filter(None, (self.negatives, self.positives))]

    @abstractmethod
    def read(
        self,
        registry: ExampleRegistry,
        name: str,
        random: np.random.Generator,
        most: int,
        compared: int,
    ) -> ConceptRows:
        """Admit ``most`` examples a side for its probes, and ``compared`` for its verdict."""

    def truth(self, registry: ExampleRegistry, rows: ConceptRows) -> Array:
        """Give each row 1 or 0 where it is known whether it has the concept, and otherwise NaN."""
        truth = self.drawn_truth(registry, rows)
        for value, side in ((0, self.negatives), (1, self.positives)):
            if side and side.source is registry.data:
                truth[np.isin(registry.data_rows, side.places)] = value
        return truth

    def drawn_truth(self, registry: ExampleRegistry, rows: ConceptRows) -> Array:
        truth = np.full(len(registry), np.nan)
        truth[np.union1d(rows.positives, rows.compared.present)] = 1
        if self.negatives:
            truth[np.union1d(rows.negatives, rows.compared.absent)] = 0
        return truth

    def compared(self, registry: ExampleRegistry, rows: ConceptRows) -> Sides:
        """Give the rows behind its verdict, once every concept's examples have been read."""
        return rows.compared

    def is_known_for_all(self, data: Examples) -> bool:
        """Whether a repair can tell, with no region, which of the audited examples have it."""
        return True

    def too_few(self, name: str, rows: ConceptRows) -> str:
        return (
            f"Concept {quoted(name)} has {counted(len(rows.positives), 'usable positive')} and "
            f"{counted(len(rows.negatives), 'negative')}. Add examples: {FEWEST} a side are the "
            "fewest."
        )

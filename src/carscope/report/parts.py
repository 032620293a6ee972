"""What a report is made of. All text here is plain; the template escapes it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import pandas as pd

from carscope.config.studies import needs_layers
from carscope.outputs.kinds import CLASSIFICATION, OUTPUT_KINDS, OutputKind
from carscope.util.arrays import Array
from carscope.util.wording import counted

# By heading: a format string that names a row's fields, or a function of the row.
Columns = Mapping[str, str | Callable[[Any], str]]


@dataclass(frozen=True, kw_only=True)
class ReportedRun:
    """The run that the report is about."""

    title: str
    studies: Sequence[str]
    command: Sequence[str]
    parameters: Mapping[str, Any]
    case: str = ""
    credit: str = ""
    concepts: Mapping[str, str] = field(default_factory=dict)
    classes: Sequence[str] = ()
    digests: Mapping[str, str] = field(default_factory=dict)
    versions: Mapping[str, str] = field(default_factory=dict)
    model: Mapping[str, Any] = field(default_factory=dict)
    tables: Mapping[str, pd.DataFrame] = field(default_factory=dict)  # of every study
    metrics: Mapping[str, float] = field(default_factory=dict)
    arrays: Mapping[str, Array] = field(default_factory=dict)  # of the study that is being drawn
    notes: Sequence[str] = ()
    marks: Sequence[str] = ()  # "simulated" or "subset"
    action: str = "audit"  # or "scan", "repair" or "comparison"
    repairable: bool = False  # whether a repair would take this model and these examples
    model_file: str = ""  # a repair's, in the output folder

    def rows(self, table: str) -> list[dict[str, Any]]:
        return self.tables[table].to_dict("records") if table in self.tables else []

    def sample(self, count: int, noun: str = "example") -> str:
        """Count the examples that a study ran on, and say if they are only a subset."""
        return "a subset of " * bool(count < self.model["examples"]["test"]) + counted(count, noun)

    @property
    def level(self) -> float:
        return float(self.parameters.get("usage.level", 0.05))

    @property
    def layers(self) -> list[str]:
        return self.parameters["layers"] if needs_layers(self.studies) else []

    @property
    def kind(self) -> OutputKind:
        return OUTPUT_KINDS[self.model.get("task", CLASSIFICATION.name)]

    @property
    def is_case(self) -> bool:
        """Whether carscope trained the model, and so kept a test split apart."""
        return "training" in self.tables


@dataclass(frozen=True)
class Picture:
    name: str  # its file in figures/
    png: bytes
    description: str  # for readers who cannot see it
    inches: float  # its width as drawn, on which the size of its lettering rests


@dataclass(frozen=True)
class Figure:
    """Pictures that sit side by side on a wide page and wrap on a narrow one."""

    caption: str
    pictures: Sequence[Picture]
    size: str = "medium"  # "small", "medium", "single" or "wide"
    folded_under: str = ""  # if set, hidden until the reader opens this title


@dataclass(frozen=True)
class Table:
    caption: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    folded_under: str = ""
    prose: bool = False  # its cells are text, which is aligned left
    title: str = ""
    anchor: str = ""  # for links to its title

    @classmethod
    def of(cls, caption: str, frame: pd.DataFrame, columns: Columns, **options: Any) -> Self:
        """Lay out a DataFrame, with a cell for each of ``columns`` in each of its rows."""
        rows = [
            [c(row) if callable(c) else c.format_map(row._asdict()) for c in columns.values()]
            for row in frame.itertuples()
        ]
        return cls(caption, [*columns], rows, **options)


@dataclass(frozen=True)
class Passages:
    """Texts under titles, with each token shaded by a weight from -1 to 1."""

    caption: str
    texts: Mapping[str, Sequence[Sequence[tuple[str, float]]]]
    folded_under: str = ""


@dataclass(frozen=True)
class Verdict:
    kind: str  # "used", "not_used" or "cannot_tell"
    badge: str
    sentence: str
    detail: str = ""
    facts: Mapping[str, str] = field(default_factory=dict)  # by heading; empty ones are not shown
    examples: Picture | Table | None = None
    saliency: Picture | None = None
    evidence: str = ""  # the anchor of what it rests on
    finding: int = 0  # the number of a scan's finding, which the reader is to decide on


@dataclass(frozen=True)
class Section:
    title: str
    introduction: str
    blocks: Sequence[Figure | Table | Passages] = ()  # empty ones are not shown
    headline: str = ""  # what the study found, for the list at the top of the page
    detail: str = ""
    verdicts: Sequence[Verdict] = ()
    opening: Table | None = None  # shown ahead of all the findings

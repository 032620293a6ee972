"""What a report is made of. All text here is plain; the template escapes it."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from carscope.config.studies import needs_layers
from carscope.outputs.kinds import CLASSIFICATION, OUTPUT_KINDS, OutputKind
from carscope.util.wording import are_tiny, decimals

LONG_TABLE = 60  # rows
FAIR, TO_REPAIR = "fair", "repair"  # what a reader may decide of a finding


@dataclass(frozen=True)
class ReportedRun:
    """The run that the report is about."""

    case: str
    title: str
    credit: str
    concepts: Mapping[str, str]
    classes: Sequence[str]
    studies: Sequence[str]
    command: Sequence[str]
    parameters: Mapping[str, Any]
    digests: Mapping[str, str]
    versions: Mapping[str, str]
    model: Mapping[str, Any]
    tables: Mapping[str, pd.DataFrame]  # such as the training history, and every study's
    notes: Sequence[str]
    metrics: Mapping[str, float] = field(default_factory=dict)
    marks: Sequence[str] = ()  # "simulated" or "subset"
    action: str = "audit"  # or "scan", "repair" or "comparison"
    repairable: bool = False  # whether a repair would take this model and these examples
    model_file: str = ""  # a repair's, in the output folder

    def rows(self, table: str) -> list[dict[str, Any]]:
        return self.tables[table].to_dict("records") if table in self.tables else []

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

    @property
    def searchable(self) -> bool:
        return len(self.rows) > LONG_TABLE


@dataclass(frozen=True)
class Passages:
    """Texts under titles, with each token shaded by a weight from -1 to 1."""

    caption: str
    texts: Mapping[str, Sequence[Sequence[tuple[str, float]]]]
    folded_under: str = ""


@dataclass(frozen=True)
class Headline:
    headline: str
    detail: str


@dataclass(frozen=True)
class Verdict:
    kind: str  # "used", "not_used" or "cannot_tell"
    badge: str
    sentence: str
    detail: str = ""
    facts: Mapping[str, str] = field(default_factory=dict)  # under short headings
    examples: Picture | Table | None = None
    saliency: Picture | None = None
    evidence: str = ""  # the anchor of what it rests on
    finding: int = 0  # the number of a scan's finding, which the reader is to decide on


@dataclass(frozen=True)
class Piece:
    text: str
    choices: Sequence[str] = ()  # if any, it shows only while one of them is made
    is_path: bool = False  # it follows the page's own folder, in quotes


@dataclass(frozen=True)
class Snippet:
    """Lines to copy."""

    language: str
    caption: str
    pieces: Sequence[Piece]


@dataclass(frozen=True)
class Section:
    title: str
    introduction: str
    blocks: Sequence[Figure | Table | Passages] = field(default_factory=list)
    finding: Headline | None = None
    verdicts: Sequence[Verdict] = ()
    opening: Table | None = None  # shown ahead of all the findings


PROBE_NAMES = {"car": "CAR", "cav": "CAV", "mean": "Mean difference"}
KERNEL_NAMES = {
    "rbf": "RBF",
    "linear": "Linear",
    "poly": "Polynomial",
    "sigmoid": "Sigmoid",
    "matern": "Matérn",
}


def share(value: float) -> str:
    return "" if math.isnan(value) else f"{value:z.2f}".replace("-", "\N{MINUS SIGN}")


def correlation(r: float) -> str:
    """Two decimals, or more near a perfect score, so that none is claimed by rounding."""
    if math.isnan(r):
        return "undefined"
    decimals = 2 if abs(r) < 0.985 else 3 if abs(r) < 0.9985 else 4
    text = f"{r:z.{decimals}f}"
    return text.replace("-", "\N{MINUS SIGN}")


def number(value: float) -> str:
    digits = "z.2f" if 0.095 <= abs(value) < 1000 else "z.3f" if abs(value) < 1 else ",.0f"
    return f"{value:{digits}}".replace("-", "\N{MINUS SIGN}")


def interval(*values: float, exact: bool = False) -> str:
    """A value, and its two limits. Unless it is ``exact``, a tiny one may read as zero."""
    texts = decimals(*values, sign="-") if exact and are_tiny(*values) else map(number, values)
    return "{} ({}\xa0to {})".format(*texts).replace("-", "\N{MINUS SIGN}")

"""Something that the model may lean on, and how much harm it would do."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from carscope.probes.car import CAR
from carscope.scanning.recipes import EditRecipe
from carscope.scanning.subject import Scanned
from carscope.scanning.untested import Untested
from carscope.util.arrays import Array

UNSEEN = 0.3  # the reach of an edit that no example is known to show
HARMLESS = 0.1  # added to the gap in accuracy, so that an effect without one still ranks
STEADY = 10  # examples, at which a gap in accuracy counts for half


class Kind(StrEnum):
    TEXT = "text"
    COLUMN = "column"
    NUISANCE = "nuisance"
    MARK = "mark"
    REGION = "region"
    METADATA = "metadata"
    MEASURE = "measure"
    CLUSTER = "cluster"


@dataclass(eq=False)
class Candidate:
    name: str
    kind: Kind
    subject: str  # its word, column or edit. Of those that share one, only the best is tested
    recipe: EditRecipe | None = None
    members: Array | None = None  # whether each scanned example has it
    fits: Callable[[Any], bool] | None = None  # whether an example can take the edit
    region: CAR | None = None
    also: list[str] = field(default_factory=list)  # the names of those merged into it
    aptness: float = 1  # how well its members explain the outputs, beside its subject's best

    def untested(self, detail: str) -> Untested:
        return Untested(self.name, self.subject, detail)


class Proposal(NamedTuple):
    candidates: list[Candidate]
    traits: pd.DataFrame  # of the proposing rows, to name clusters by; a high value is its name
    untested: Sequence[Untested] = ()  # what gave no candidates, and should have


class Accuracies(NamedTuple):
    """The accuracy where the finding points to the true class, and where it points away."""

    agreeing: float = np.nan
    against: float = np.nan
    fewest: int = 0  # examples behind either


def accuracies(correct: Array, has: Array, favoured: Array) -> Accuracies:
    """Compare accuracies. The class that the finding pushes towards, ``favoured``, counts half."""
    cells = [
        (correct[side & (has == favoured)], correct[side & (has != favoured)])
        for side in (favoured, ~favoured)
    ]
    if not (cells := [pair for pair in cells if min(map(len, pair))]):
        return Accuracies()
    agreeing, against = np.mean([[side.mean() for side in pair] for pair in cells], axis=0)
    return Accuracies(agreeing, against, sum(min(map(len, pair)) for pair in cells))


def natural_accuracies(
    scanned: Scanned, members: Array, rows: Array, label: int, rises: bool
) -> Accuracies:
    if not scanned.kind.has_classes:
        return Accuracies()
    rows = rows[scanned.labelled[rows]]
    correct = scanned.kind.correct(scanned.logits[rows], scanned.labels[rows], label)
    return accuracies(correct, members[rows], (scanned.labels[rows, label] == 1) == rises)


def harm(size: float, members: Array | None, accuracy: Accuracies) -> float:
    """How far the model leans on it, times how common it is, times what it costs in accuracy."""
    reach = UNSEEN if members is None else 2 * float(members.std())
    gap = max(accuracy.agreeing - accuracy.against, 0) if accuracy.fewest else 0
    return size * reach * (HARMLESS + gap * accuracy.fewest / (accuracy.fewest + STEADY))

"""Something that the model may lean on, and how much harm it would do."""

from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass, field
from enum import StrEnum
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from carscope.concepts.edits import Edit, Edits
from carscope.probes.car import CAR
from carscope.scanning.recipes import EditRecipe
from carscope.scanning.roles import FindingRole, Grounds
from carscope.scanning.subject import Scanned
from carscope.scanning.untested import Untested
from carscope.util.arrays import Array

SURROUNDINGS = "the surroundings of images with"  # starts a finding's name
UNSEEN_REACH = 0.3  # of an edit that no example is known to show
HARMLESS = 0.1  # added to the gap in accuracy, so that an effect without one still ranks
STEADY = 10  # examples, at which a gap in accuracy counts for half


class Kind(StrEnum):
    TEXT = "text"
    STRUCTURE = "structure"
    FAMILY = "family"
    COLUMN = "column"
    PROXY = "proxy"
    NUISANCE = "nuisance"
    MARK = "mark"
    BACKGROUND = "background"
    OBJECT = "object"
    REGION = "region"
    METADATA = "metadata"
    MEASURE = "measure"
    CLUSTER = "cluster"


@dataclass(eq=False)
class Candidate:
    name: str
    kind: Kind
    subject: str  # its word, column or edit. Of those that share one, only the best is tested
    grounds: Grounds
    recipe: EditRecipe | None = None
    members: Array | None = None  # whether each scanned example has it
    _: KW_ONLY
    among: Array | None = None  # whether each may be edited or compared, if not all
    fits: Callable[[Any], bool] | None = None  # whether an example can take the edit
    placebo: Edit | None = None  # makes the side without it, by a neutral edit of the same size
    ends: tuple[str, str] | None = None  # of several values, the two that it is tested on
    is_promised: bool = False  # it is tested however little it shows, so that it can be cleared
    is_fallback: bool = False  # it is observed, and stands only if no edit of its subject holds
    region: CAR | None = None
    edits_from: Callable[[Array], Edits] | None = None  # its edits, with donors from these rows
    places: Array | None = None  # which values of an example it sets, if those are few and fixed
    beside: Sequence[Array] = ()  # others' members, which an observed effect is adjusted for
    outlines: Callable[[], Array] | None = None  # a few members, with the region outlined
    also: list[str] = field(default_factory=list)  # the names of those merged into it
    aptness: float = 1  # how well its members explain the outputs, beside its subject's best
    caveat: str = ""  # what limits the test, in a sentence

    @property
    def is_cut_out(self) -> bool:
        """Whether its edit pastes a piece, which may be unlike the whole."""
        return self.recipe is not None and self.recipe.name == "cutouts"

    def reach(self, rows: Array | slice = slice(None)) -> float:
        """From 0 to 1, how evenly it divides these examples."""
        if self.members is not None:
            return 2 * float(self.members[rows].std())
        return UNSEEN_REACH if self.grounds.role is FindingRole.FRAGILE else 1

    def within(self, rows: Array) -> Array:
        return rows if self.among is None else rows[self.among[rows]]

    def untested(self, detail: str) -> Untested:
        return Untested(self.name, self.subject, detail, self.grounds.role.value)


class Slice(NamedTuple):
    """Some of the examples, on which the model may be worse."""

    name: str
    subject: str
    members: Array


class Proposal(NamedTuple):
    candidates: list[Candidate]
    traits: pd.DataFrame  # of the proposing rows, to name clusters by; a high value is its name
    untested: Sequence[Untested] = ()  # what gave no candidates, and should have
    slices: Sequence[Slice] = ()
    notes: Sequence[str] = ()
    hiding: Edit | None = None  # hides the subject of a photograph


def together(*proposals: Proposal) -> Proposal:
    return Proposal(
        [candidate for proposal in proposals for candidate in proposal.candidates],
        pd.concat([proposal.traits for proposal in proposals], axis=1),
        [gap for proposal in proposals for gap in proposal.untested],
        [some for proposal in proposals for some in proposal.slices],
        [note for proposal in proposals for note in proposal.notes],
        next((proposal.hiding for proposal in proposals if proposal.hiding), None),
    )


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


def harm(size: float, reach: float, accuracy: Accuracies) -> float:
    """How far the model leans on it, times how common it is, times what it costs in accuracy."""
    gap = max(accuracy.agreeing - accuracy.against, 0) if accuracy.fewest else 0
    return size * reach * (HARMLESS + gap * accuracy.fewest / (accuracy.fewest + STEADY))

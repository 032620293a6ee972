"""What is known of one concept's effect, before it is judged."""

from dataclasses import dataclass, replace
from enum import StrEnum
from functools import cached_property
from typing import Literal

import numpy as np

from carscope.effects.estimates import Estimate
from carscope.examples.dataset import AuditDataset
from carscope.models.base import Model
from carscope.outputs.activations import Activations
from carscope.util.arrays import Array

DEFAULT_BOUND, RARE_SHARE, FINEST_BOUND = 0.05, 0.2, 1e-6
FINEST_AMONG_MANY = 0.001  # any edit doubles some of a thousand tiny probabilities


class Evidence(StrEnum):
    EDITS = "edits"
    OBSERVED = "observed"
    INFERRED = "inferred edits"  # made from two sets of examples


class Basis(StrEnum):
    """Why a verdict is what it is. The table ``verdicts`` has it beside the reason in words."""

    EFFECT = "effect"
    FLIPS = "flips"
    PROXIES = "proxies"
    SMALL = "small"
    NONE = "none"
    TOO_FEW = "too_few"
    FEW_GROUPS = "few_groups"
    NO_DIRECTION = "no_direction"
    LABEL_ROLE = "label_role"
    CLASS = "class"
    OTHER_CONCEPT = "other_concept"
    RIVAL = "rival"
    UNLABELLED = "unlabelled"
    OVERLAP = "overlap"


@dataclass(frozen=True, eq=False)
class Outputs:
    """A model's outputs on an audit's examples."""

    model: Model
    dataset: AuditDataset
    stored: Activations
    level: float  # of every interval and test

    def logits(self, rows: Array) -> Array:
        return self.stored.logits(rows).astype(np.float64)

    def responses(self, rows: Array) -> Array:
        return self.model.kind.responses(self.logits(rows))

    @cached_property
    def spread(self) -> Array:
        return self.responses(self.dataset.scored).std(axis=0)

    @cached_property
    def are_hard(self) -> bool:
        """Whether the model gives only classes, or probabilities of 0 and 1."""
        responses = self.responses(self.dataset.scored)
        certain = np.minimum(responses, 1 - responses).max() < FINEST_BOUND
        return self.model.kind.has_classes and bool(certain)

    @property
    def typical_jump(self) -> Array:
        """How far the output moves, on the rare example where it moves much."""
        return np.ones_like(self.spread) if self.are_hard else self.spread

    def correct(self, rows: Array, labelled_by: Array) -> Array:
        """For each row, the share of its decisions that are right. NaN without a label."""
        kind, labels = self.model.kind, self.dataset.labels[labelled_by]
        agree = kind.predictions(self.logits(rows)) == (labels == 1)
        right = agree.all(axis=1) if kind.exclusive else agree.mean(axis=1)
        return np.where(np.isfinite(labels).all(axis=1) & kind.has_classes, right, np.nan)

    def bounds(
        self, smallest_effect: Literal["auto"] | float, lower_means: Array | None = None
    ) -> Array:
        """The smallest effect that counts, for each class. A rare class's rests on its mean.

        ``lower_means`` has each class's mean on the side of a concept where that is lower.
        """
        smallest = None if smallest_effect == "auto" else smallest_effect
        kind, means = self.model.kind, self.responses(self.dataset.scored).mean(axis=0)
        bounds = np.full(len(means), smallest or DEFAULT_BOUND)
        if not kind.has_classes:  # a quantity has no natural scale but its own spread
            return bounds * np.maximum(self.spread, np.finfo(float).tiny)
        if smallest:
            return bounds
        if kind.exclusive and len(means) > 2:
            rare = np.clip(means if lower_means is None else lower_means, FINEST_AMONG_MANY, bounds)
        else:
            means = np.full(len(means), means.min()) if kind.exclusive else means
            rare = np.clip(RARE_SHARE * means, FINEST_BOUND, bounds)
        # A class that is never given has no ratio.
        return np.where(self.are_hard & (means < FINEST_BOUND), bounds, rare)


@dataclass(frozen=True, eq=False)
class ByValue:
    """A concept's several values."""

    names: list[str]
    means: Array  # (values, classes)
    effects: list[Estimate]  # of each value, against the mean of them all

    @property
    def widest(self) -> int:
        """The class whose output they spread most. Of two that are alike, the second."""
        spreads = np.ptp(self.means, axis=0)
        return int(np.flatnonzero(spreads >= spreads.max() * (1 - 1e-9))[-1])

    def ends(self, label: int) -> tuple[str, str]:
        """The values with the lowest output for this class, and the highest."""
        order = np.argsort(self.means[:, label], kind="stable")
        return self.names[order[0]], self.names[order[-1]]


@dataclass(frozen=True, eq=False)
class Effect:
    """Estimates with intervals, by class and value, and what they rest on."""

    evidence: Evidence
    estimate: Estimate
    without: Array  # each class's mean output without the concept
    net_flipped: Array  # the change in the share of examples that are predicted to be in each class
    examples: int  # pairs, or examples on both sides
    pairs: Array  # (2, pairs): rows with it and without, which are matched if it is observed
    # The share of predictions that change, with its interval. If observed, limits on the net.
    flipped: tuple[float, float, float]
    other: Estimate | None = None  # with the opposite assumption about the label
    spans_both: bool = False  # the interval covers both assumptions
    obstacle: tuple[Basis, str] | None = None  # why the effect is not the concept's own
    gap: str = ""  # why the concept cannot be cleared, whatever its effect
    assumed: str = ""
    adjusted_for: tuple[str, ...] = ()
    robustness: Array | None = None
    columns: tuple[str, ...] = ()  # of a table: those that carry the difference
    by_proxy: bool = False  # the concept is none of the table's columns that the model takes
    by_value: ByValue | None = None  # with several values, whose spread the estimate then is
    accuracy: tuple[float, float] = (np.nan, np.nan)  # without the concept, and with it
    flips: tuple[Array, Array] | None = None  # of an edit: whether each pair flips, and its group
    choices: int = 1  # the classes that its one class was picked from, on these very examples
    share_of_level: float = 1  # less, if the test could have ended at another look

    def of_class(self, label: int, choices: int = 1) -> "Effect":
        """Narrow it to one class, for a test that was settled on before or among ``choices``."""
        by_class = {name: getattr(self, name)[[label]] for name in ("without", "net_flipped")}
        return replace(self, estimate=self.estimate.of_class(label), choices=choices, **by_class)

    @property
    def lower_means(self) -> Array:
        return self.without + np.minimum(self.estimate.effect, 0)

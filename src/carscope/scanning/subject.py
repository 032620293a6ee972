"""A model's outputs on the scanned examples, and the two halves that those are split into."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from carscope.concepts.edits import Edit, edited
from carscope.config.params import UsageParams
from carscope.edits.transplants import commonest_classes
from carscope.effects.adjustment import residuals
from carscope.effects.effect import Outputs
from carscope.errors import InputError
from carscope.examples.base import Examples
from carscope.examples.selection import Selection
from carscope.outputs.kinds import OutputKind
from carscope.scanning.hints import Hints
from carscope.stats.folds import assign_folds
from carscope.util.arrays import Array
from carscope.util.seeds import derive_seed

FEWEST_EXAMPLES, FEWEST_GROUPS = 60, 20
FEWEST_TESTED, FEWEST_TESTED_GROUPS = 10, 5  # held-out pairs, or examples a side
COMPONENTS = 8  # of the outputs, which candidates are screened against


@dataclass(frozen=True, eq=False)
class Scanned:
    """A model and the examples that it is scanned on, which are all of the dataset's rows."""

    outputs: Outputs
    usage: UsageParams
    seed: int
    hints: Hints = field(default_factory=Hints)
    encoder: str = ""  # of the patches of photographs. With none, no regions are sought
    saves_time: bool = False  # the model is heavy, so the search is rough and tests may end early

    def __len__(self) -> int:
        return len(self.outputs.dataset.scored)

    @cached_property
    def bounds(self) -> Array:
        return self.outputs.bounds(self.usage.smallest_effect)

    @property
    def layer(self) -> str:
        return next(iter(self.outputs.stored.by_layer), "")

    @property
    def kind(self) -> OutputKind:
        return self.outputs.model.kind

    @property
    def source(self) -> Examples:
        return self.outputs.dataset.inputs.sources[0]

    def as_table(self) -> pd.DataFrame | None:
        return self.source.as_table(self.outputs.dataset.inputs.index)

    def raw(self, row: int) -> Any:
        return self.outputs.dataset.inputs.raw(row)

    def edited(self, jobs: list[tuple[int, Edit]]) -> Selection:
        """Make an example of each row and edit."""
        places = self.outputs.dataset.inputs.index[[row for row, _ in jobs]]
        return Selection.of(edited(self.source, lambda n: jobs[n][1], "An edit", places))

    def donors(self, rows: Array) -> Examples:
        """These rows as examples to take parts from, labelled alike in either half."""
        some = self.source.replaced(len(rows), lambda n: self.raw(rows[n]), self.source.name)
        return replace(some, labels=self._donor_classes[rows])

    @cached_property
    def _donor_classes(self) -> Array:
        """Each example's class by name. Predictions stand in where there are no labels."""
        names, known = np.array(self.outputs.dataset.classes, object), self.labelled
        values = self.responses
        values = np.where(known[:, None], self.labels, values) if known.any() else values
        if self.kind.exclusive:
            return commonest_classes(names[values.argmax(axis=1)])
        return commonest_classes(values.round() if self.kind.has_classes else values)

    def random(self, purpose: str) -> np.random.Generator:
        return np.random.default_rng(derive_seed(self.seed, "scan", purpose))

    @cached_property
    def logits(self) -> Array:
        return self.outputs.logits(np.arange(len(self)))

    @cached_property
    def responses(self) -> Array:
        return self.kind.responses(self.logits)

    @cached_property
    def hidden(self) -> Array:
        if not self.layer:
            return np.empty((len(self), 0))
        return self.outputs.stored.of(self.layer, np.arange(len(self)))

    @cached_property
    def labels(self) -> Array:
        return self.outputs.dataset.labels.astype(np.float64)

    @cached_property
    def labelled(self) -> Array:
        return np.asarray(np.isfinite(self.labels).all(axis=1))

    @cached_property
    def classes(self) -> Array:
        """Each example's class. Where there is none to give, all share -1."""
        known = self.labelled & self.kind.exclusive
        return np.where(known, np.nan_to_num(self.labels).argmax(axis=1), -1)

    @property
    def proposing(self) -> Array:
        """The rows that candidates are chosen on, in a random order."""
        return self._halves[0]

    @property
    def testing(self) -> Array:
        return self._halves[1]

    @property
    def can_be_halved(self) -> bool:
        groups = np.unique(self.outputs.dataset.groups)
        return len(self) >= FEWEST_EXAMPLES and len(groups) >= FEWEST_GROUPS

    @cached_property
    def _halves(self) -> tuple[Array, Array]:
        groups = self.outputs.dataset.groups
        if not self.can_be_halved:
            raise InputError(
                f"A scan needs {FEWEST_EXAMPLES} examples in {FEWEST_GROUPS} groups or more, and "
                f"there are {len(self):,} in {len(np.unique(groups)):,}. Add examples: it works "
                "best with 1,000 or more."
            )
        order = self.random("halves").permutation(len(self))
        half = assign_folds(self.classes[order], groups[order], 2)
        # A large group costs a test most of its power, and proposing nothing.
        first, second = order[half == 0], order[half == 1]
        swap = _evenness(groups[first]) > 2 * _evenness(groups[second])
        return (second, first) if swap else (first, second)

    @cached_property
    def compared(self) -> Array:
        """The held-out rows that an observed effect rests on."""
        return self.testing[self.labelled[self.testing]] if self.labelled.any() else self.testing

    def are_enough(self, rows: Array) -> bool:
        """Whether a test can rest on these rows. A few groups may agree by chance."""
        groups = np.unique(self.outputs.dataset.groups[rows])
        return len(rows) >= FEWEST_TESTED and len(groups) >= FEWEST_TESTED_GROUPS

    def is_common(self, members: Array) -> bool:
        """Whether enough held-out examples have it, and enough lack it, to make it a candidate."""
        has = members[self.compared]
        return bool(min(has.sum(), len(has) - has.sum()) >= FEWEST_TESTED)

    def can_compare(self, members: Array, rows: Array | None = None) -> bool:
        rows = self.compared if rows is None else rows
        return self.are_enough(rows[members[rows]]) and self.are_enough(rows[~members[rows]])

    def label_terms(self, rows: Array) -> Array:
        """Columns that span whatever the labels say of these rows."""
        terms = [np.ones(len(rows)), self.labelled[rows], np.nan_to_num(self.labels[rows])]
        design = np.column_stack(terms)
        return design[:, design.any(axis=0)]

    def within_classes(self, values: Array, rows: Array, beside: Sequence[Array] = ()) -> Array:
        """What is left of these rows' values, beyond the labels and any traits ``beside`` them."""
        terms = np.column_stack([self.label_terms(rows), *(trait[rows] for trait in beside)])
        return residuals(values.astype(np.float64), terms)

    def targets(self, rows: Array, *, within: bool) -> Array:
        """The main components of these rows' outputs: overall, or beyond what the labels explain.

        Logits show a push on a confident model. Probabilities count as much, as a forest's logits
        say little but whether any tree voted.
        """
        logits = self.logits[rows]
        if self.kind.exclusive:
            logits = np.maximum(logits - logits.max(axis=1, keepdims=True), -30)
            logits = logits - logits.mean(axis=1, keepdims=True)
        scales = [logits, self.responses[rows]] if self.kind.has_classes else [logits / self.bounds]
        centred = [
            self.within_classes(values, rows) if within else values - values.mean(axis=0)
            for values in scales
        ]
        alike = np.hstack([values / (np.linalg.norm(values) + 1e-9) for values in centred])
        left, sizes, _ = np.linalg.svd(alike, full_matrices=False)
        return (left * sizes)[:, :COMPONENTS]

    def effect_of_members(self, has: Array, rows: Array) -> Array:
        """The effect by class of being a member. ``has`` is what the labels leave of that."""
        weights = has / (has @ has + 1e-9)
        shift = weights @ self.logits[rows]
        changes = len(rows) * weights[:, None] * self.within_classes(self.responses[rows], rows)
        return self.screened_effect(-shift / 2, shift, changes)

    def screened_effect(self, start: Array, shift: Array, changes: Array) -> Array:
        """Estimate the effect by class in two ways, and keep the larger, as each has a blind spot.

        The first is the effect if every example's logits moved by ``shift``, after moving by
        ``start``. A confident model's probabilities change in few examples, and its logits show the
        push in all of them. But a tree's logits jump in some examples and stay in the rest. So the
        second is the mean of the ``changes`` in the outputs, less one standard error.
        """
        logits = self.logits[self.proposing] + start
        shifted = (self.kind.responses(logits + shift) - self.kind.responses(logits)).mean(axis=0)
        mean = changes.mean(axis=0)
        seen = np.sign(mean) * (abs(mean) - changes.std(axis=0) / np.sqrt(len(changes))).clip(0)
        return np.where(abs(seen) > abs(shifted), seen, shifted)


def _evenness(groups: Array) -> float:
    """How many groups of one size these are worth."""
    sizes = np.unique(groups, return_counts=True)[1]
    return float(sizes.sum() ** 2 / (sizes @ sizes))

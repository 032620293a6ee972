"""A model's outputs on the scanned examples, and the two halves that those are split into."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from carscope.errors import InputError
from carscope.model.inputs import Source
from carscope.model.output_kinds import OutputKind
from carscope.stats.folds import assign_folds
from carscope.usage.adjustment import residuals
from carscope.usage.measurement import Outputs
from carscope.util.arrays import Array
from carscope.util.seeds import derive_seed

FEWEST_EXAMPLES, FEWEST_GROUPS = 60, 20
COMPONENTS = 8  # of the logits, which candidates are screened against


@dataclass(frozen=True, eq=False)
class Scanned:
    """Row ``n`` of the dataset is the ``n``-th scanned example."""

    outputs: Outputs
    bounds: Array  # the smallest effect that counts, by class
    layer: str  # empty if the model has none
    seed: int

    def __len__(self) -> int:
        return len(self.outputs.dataset.scored)

    @property
    def kind(self) -> OutputKind:
        return self.outputs.network.kind

    @property
    def source(self) -> Source:
        return self.outputs.dataset.inputs.sources[0]

    def raw(self, row: int) -> Any:
        return self.outputs.dataset.inputs.raw(row)

    def random(self, purpose: str) -> np.random.Generator:
        return np.random.default_rng(derive_seed(self.seed, "scan", purpose))

    @cached_property
    def logits(self) -> Array:
        return self.outputs.logits(np.arange(len(self)))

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

    @cached_property
    def _halves(self) -> tuple[Array, Array]:
        groups = self.outputs.dataset.groups
        if len(self) < FEWEST_EXAMPLES or len(np.unique(groups)) < FEWEST_GROUPS:
            raise InputError(
                f"A scan needs {FEWEST_EXAMPLES} examples in {FEWEST_GROUPS} groups or more, and "
                f"there are {len(self):,} in {len(np.unique(groups)):,}. Add examples: it works "
                "best with 1,000 or more."
            )
        order = self.random("halves").permutation(len(self))
        half = assign_folds(self.classes[order], groups[order], 2)
        return order[half == 0], order[half == 1]

    def label_terms(self, rows: Array) -> Array:
        """Columns that span whatever the labels say of these rows."""
        terms = [np.ones(len(rows)), self.labelled[rows], np.nan_to_num(self.labels[rows])]
        design = np.column_stack(terms)
        return design[:, design.any(axis=0)]

    def within_classes(self, values: Array, rows: Array) -> Array:
        return residuals(values.astype(np.float64), self.label_terms(rows))

    def targets(self, rows: Array, *, within: bool) -> Array:
        """The main components of these rows' logits: overall, or beyond what the labels explain."""
        logits = self.logits[rows]
        if self.kind.exclusive:
            logits = np.maximum(logits - logits.max(axis=1, keepdims=True), -30)
            logits = logits - logits.mean(axis=1, keepdims=True)
        elif not self.kind.has_classes:
            logits = logits / self.bounds
        values = self.within_classes(logits, rows) if within else logits - logits.mean(axis=0)
        left, sizes, _ = np.linalg.svd(values, full_matrices=False)
        return (left * sizes)[:, :COMPONENTS]

    def effect_of_shift(self, start: Array, shift: Array) -> Array:
        """The effect by class, if every example's logits moved alike, after moving by ``start``.

        A confident model's probabilities change in few examples. Its logits show the same push
        in all of them, so this needs fewer examples than the effect itself.
        """
        logits = self.logits[self.proposing] + start
        return (self.kind.responses(logits + shift) - self.kind.responses(logits)).mean(axis=0)

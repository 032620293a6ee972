"""All the examples of an audit, with their labels and groups."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from carscope.examples.selection import Selection
from carscope.outputs.activations import Activations
from carscope.outputs.kinds import OutputKind
from carscope.util.arrays import Array


@dataclass(frozen=True, eq=False)
class AuditDataset:
    """Each example is identified by its row, which concept sets and activations refer to."""

    inputs: Selection
    scored: Array  # the rows that the model is audited on
    classes: tuple[str, ...]  # one for each of the model's outputs
    labels: Array  # (rows, classes): 1 for an example's classes, or a regression's targets; or NaN
    groups: Array  # a number for each row, shared by related examples
    drawable: Array | None = None  # the rows that a probe may be fitted on, if not all
    # A user's examples are known by their content, and by the concept that brought them, if any.
    digests: Sequence[str] = ()
    owners: Sequence[str] = ()

    def contents(self, rows: Array) -> list[str]:
        return [self.digests[row] for row in rows]

    @property
    def labelled(self) -> bool:
        return bool(np.isfinite(self.labels[self.scored]).any())

    def members(self, kind: OutputKind, activations: Activations) -> Array:
        """Whether each scored example is in each class: by its label, or else as predicted."""
        if self.labelled and kind.has_classes:
            return self.labels[self.scored] == 1
        return kind.predictions(activations.logits(self.scored))

"""The kinds of output that a model can have, with one class for each."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Self

import numpy as np
from scipy.special import expit, softmax
from torch import Tensor

from carscope.util.arrays import Array


class OutputKind(ABC):
    """How to read a model's logits, of shape (examples, outputs).

    ``cuts`` are the margins above which the model predicts each label, or the second of two
    classes. There are none where it decides in the usual way.
    """

    name: str  # as the user writes it in ``task``
    description: str  # for the report, with a place for the number of outputs
    has_classes = True  # the outputs are probabilities, and not quantities
    exclusive = False  # an example is in exactly one class

    def __init__(self, cuts: Sequence[float] = ()) -> None:
        self.cuts = tuple(map(float, cuts))

    def with_cuts(self, cuts: Sequence[float]) -> Self:
        return type(self)(cuts)

    def margins(self, logits: Array) -> Array:
        """The log-odds that ``cuts`` apply to, with a column for each."""
        return logits

    @abstractmethod
    def responses(self, logits: Array) -> Array:
        """Probabilities, or a regression's values, in float64."""

    @abstractmethod
    def response(self, logits: Tensor) -> Tensor:
        """The same, as a differentiable tensor."""

    @abstractmethod
    def predictions(self, logits: Array) -> Array:
        """Whether each example is predicted to be in each class."""

    def flips(self, before: Array, after: Array, spread: Array) -> Array:
        """Whether each example's prediction differs. ``spread`` is the responses' usual one."""
        return (self.predictions(before) != self.predictions(after)).any(axis=1)

    def correct(self, logits: Array, labels: Array, label: int) -> Array:
        """Whether each prediction is right. Where classes are separate, as to ``label``."""
        return self.predictions(logits)[:, label] == (labels[:, label] == 1)

    def log_odds(self, logits: Tensor, classes: Tensor) -> Tensor:
        """Of each example's class. Unlike the probability's, their gradient does not vanish."""
        return logits.gather(1, classes[:, None])[:, 0]

    def class_count(self, outputs: int) -> int:
        return outputs

    def __repr__(self) -> str:
        return repr(self.name) + (f" cut at {self.cuts}" if self.cuts else "")


class Classification(OutputKind):
    name, description, exclusive = "classification", "a classifier with {} classes", True

    def responses(self, logits: Array) -> Array:
        return softmax(logits.astype(np.float64), axis=1)

    def response(self, logits: Tensor) -> Tensor:
        return logits.softmax(dim=1)

    def margins(self, logits: Array) -> Array:
        return logits[:, 1:] - logits[:, :1]

    def predictions(self, logits: Array) -> Array:
        return np.arange(logits.shape[1]) == self._predicted(logits)[:, None]

    def _predicted(self, logits: Array) -> Array:
        return self.margins(logits)[:, 0] > self.cuts[0] if self.cuts else logits.argmax(axis=1)

    def correct(self, logits: Array, labels: Array, label: int) -> Array:
        return self._predicted(logits) == labels.argmax(axis=1)

    def log_odds(self, logits: Tensor, classes: Tensor) -> Tensor:
        others = logits.scatter(1, classes[:, None], -np.inf).logsumexp(dim=1)
        return super().log_odds(logits, classes) - others

    def class_count(self, outputs: int) -> int:
        return max(outputs, 2)


class MultiLabel(OutputKind):
    name, description = "multilabel", "a multi-label classifier with {} labels"

    def responses(self, logits: Array) -> Array:
        return expit(logits.astype(np.float64))

    def response(self, logits: Tensor) -> Tensor:
        return logits.sigmoid()

    def predictions(self, logits: Array) -> Array:
        return logits > np.array(self.cuts or 0)


class Regression(OutputKind):
    name, description, has_classes = "regression", "a regression with {} output(s)", False

    def responses(self, logits: Array) -> Array:
        return logits.astype(np.float64)

    def response(self, logits: Tensor) -> Tensor:
        return logits

    def predictions(self, logits: Array) -> Array:
        """Each output stands for a class that holds every example."""
        return np.ones(logits.shape, dtype=bool)

    def flips(self, before: Array, after: Array, spread: Array) -> Array:
        """With no decision to flip, a move of half a standard deviation counts as one."""
        return (abs(after - before) > spread / 2).sum(axis=1) > 0


CLASSIFICATION, MULTILABEL, REGRESSION = Classification(), MultiLabel(), Regression()
OUTPUT_KINDS: dict[str, OutputKind] = {
    kind.name: kind for kind in (CLASSIFICATION, MULTILABEL, REGRESSION)
}

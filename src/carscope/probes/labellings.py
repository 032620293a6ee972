"""One labelling of a concept set, and its cross-validated score, a fold at a time."""

from collections.abc import Iterable

import numpy as np

from carscope.stats.folds import Fold
from carscope.util.arrays import Array


class Labelling:
    """With ``balanced``, the two sides count equally in the score. Otherwise the folds do."""

    def __init__(
        self, labels: Array, splits: Iterable[tuple[Array, Array]], balanced: bool
    ) -> None:
        self._labels, self._splits, self._balanced = labels, list(splits), balanced
        self._correct = np.ones(len(labels), dtype=bool)  # until its fold shows otherwise
        self._done = 0

    @property
    def finished(self) -> bool:
        return self._done == len(self._splits)

    def next_folds(self, most: int | None = None) -> list[Fold]:
        return [Fold(a, self._labels[a], b) for a, b in self._splits[self._done :][:most]]

    def record(self, guesses: Array) -> None:
        """The predictions for the next fold."""
        test = self._splits[self._done][1]
        self._correct[test] = guesses == self._labels[test]
        self._done += 1

    @property
    def best_score(self) -> float:
        """The score if every fold that is left were right. Once none is left, the score."""
        correct, labels = self._correct, self._labels
        if self._balanced:
            # Shuffled groups of unequal size leave one side larger, and so easy to guess.
            return float(correct[labels == 0].mean() + correct[labels == 1].mean()) / 2
        return float(np.mean([correct[test].sum() / len(test) for _, test in self._splits]))

    @property
    def first_score(self) -> float:
        """In the first fold alone."""
        test = self._splits[0][1]
        correct, labels = self._correct[test], self._labels[test]
        if self._balanced:
            return float(np.mean([correct[labels == side].mean() for side in np.unique(labels)]))
        return float(correct.mean())

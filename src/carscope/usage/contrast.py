"""What a concept's two sides are compared on, and what is held level between them."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TypeAlias

import numpy as np
from scipy.linalg import orth

from carscope.util.arrays import Array

SEPARABLE = 0.1  # of the concept's variance must be left once the rest is held level
INSEPARABLE = "the sets cannot separate the concept from"
MOST_OTHERS = 5  # other concepts held level

Lookup: TypeAlias = Callable[[Array], Array]  # rows of the dataset to their values at one layer


@dataclass(frozen=True, eq=False)
class ClassOffsets:
    """What each example's class adds to its values, where the class is only a guess.

    A guess cannot be held level as a label is: its errors would leave some of the class behind.
    """

    shares: Array  # (rows and targets, classes)
    labelled: Array  # rows of the dataset whose classes are known
    weights: Array  # (classes, labelled), from those rows' values to each class's effect

    def at(self, lookup: Lookup) -> Array:
        values = lookup(self.labelled)
        effects = self.weights.astype(values.dtype) @ (values - values.mean(axis=0))
        return self.shares.astype(values.dtype) @ effects


@dataclass(frozen=True, eq=False)
class Contrast:
    """``rows`` show what the concept does, and ``targets`` are the examples that it is added to."""

    rows: Array
    has_concept: Array
    groups: Array
    targets: Array
    target_groups: Array
    paired: bool = False  # the positives come first, in the order of their negatives
    # These cover the rows and then the targets.
    strata: Array = field(default_factory=lambda: np.empty(0, dtype=int))
    level: Array = field(default_factory=lambda: np.empty((0, 0)))  # a column for each thing held
    offsets: ClassOffsets | None = None
    adjusted_for: tuple[str, ...] = ()
    obstacle: str = ""  # why the concept's own effect cannot be told, if it cannot
    companion: Array | None = None  # by row: something unaudited that goes with the concept


def obstacles(
    has_concept: Array, classes: Array, others: Mapping[str, Array], class_error: float
) -> tuple[list[str], str]:
    """The other concepts to hold level, and why that cannot be done if it cannot.

    ``classes`` (one column each) and ``others`` have the contrast's rows first.
    """
    count = len(has_concept)
    level = np.column_stack([np.ones(count), classes[:count]])
    # Wrongly guessed classes would make the two sides look more mixed than they are.
    if left_over(has_concept, level) < min(0.8, SEPARABLE + 4 * class_error):
        return [], f"{INSEPARABLE} the class"

    def left_with(*names: str) -> float:
        return left_over(has_concept, np.column_stack([level, *(others[n][:count] for n in names)]))

    closest = sorted(others, key=left_with)[: min(MOST_OTHERS, count // 20)]
    if left_with(*closest) < SEPARABLE:
        return [], f"{INSEPARABLE} {closest[0]!r}"
    return closest, ""


def left_over(has_concept: Array, level: Array) -> float:
    """The share of the concept's variance that ``level`` does not explain."""
    basis = orth(level.astype(np.float64))
    residuals = has_concept - basis @ (basis.T @ has_concept)
    freedom = len(has_concept) - basis.shape[1]
    # A class with one example explains it perfectly, and shows nothing.
    enough = freedom >= len(has_concept) / 4
    return float(residuals @ residuals / freedom / has_concept.var(ddof=1)) if enough else 0.0

"""What a concept's two sides are compared on, and what is held level between them."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
from scipy.linalg import orth

from carscope.arrays import Array

SEPARABLE = 0.1  # of the concept's variance must be left once the rest is held level
MOST_OTHERS = 5  # other concepts held level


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
    adjusted_for: tuple[str, ...] = ()
    obstacle: str = ""  # why the concept's own effect cannot be told, if it cannot


def held_level(
    has_concept: Array, classes: Array, others: Mapping[str, Array], class_error: float
) -> tuple[Array, tuple[str, ...], str]:
    """The columns to adjust for, the other concepts among them, and any obstacle.

    ``classes`` (one column each) and ``others`` have the contrast's rows first.
    """
    count = len(has_concept)
    level = np.column_stack([np.ones(len(classes)), classes])
    # Wrongly guessed classes would make the two sides look more mixed than they are.
    if _left_over(has_concept, level[:count]) < min(0.8, SEPARABLE + 4 * class_error):
        return level, (), "the sets cannot separate the concept from the class"

    def left_with(name: str) -> float:
        return _left_over(has_concept, np.column_stack([level, others[name]])[:count])

    closest = sorted(others, key=left_with)[: min(MOST_OTHERS, count // 20)]
    adjusted = np.column_stack([level, *(others[name] for name in closest)])
    if _left_over(has_concept, adjusted[:count]) < SEPARABLE:
        return level, (), f"the sets cannot separate the concept from {closest[0]!r}"
    return adjusted, tuple(closest), ""


def _left_over(has_concept: Array, level: Array) -> float:
    """The share of the concept's variance that ``level`` does not explain."""
    basis = orth(level.astype(np.float64))
    residuals = has_concept - basis @ (basis.T @ has_concept)
    freedom = len(has_concept) - basis.shape[1]
    # A class with one example explains it perfectly, and shows nothing.
    enough = freedom >= len(has_concept) / 4
    return float(residuals @ residuals / freedom / has_concept.var(ddof=1)) if enough else 0.0

"""Labelled examples, weighted so that no concept tells anything of the class."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from carscope.concepts.sides import Sides
from carscope.util.arrays import Array

UNKNOWN = -1  # as the number of a concept's value
RAKINGS, HEAVIEST = 10, 20.0  # rounds; times the mean weight in a class
SPARED = 0.9  # of the weight is on entries that a subsample may leave out


def level_column(concept: int) -> str:
    return f"level_{concept}"


def version_lines(sides: Sides, column: str) -> list[pd.DataFrame]:
    """For each value of a paired concept, its rows, their origins and its number in ``column``."""
    return [
        pd.DataFrame({"row": rows, "origin": origins, column: level})
        for level, (rows, origins) in enumerate(zip(sides.versions, sides.labelled_by, strict=True))
    ]


@dataclass(frozen=True, eq=False)
class Mixture:
    """Weighted entries, each of which is an example or one edited version of it."""

    rows: Array
    origins: Array  # the rows of the examples themselves
    classes: Array
    levels: Array  # (entries, concepts): the number of each concept's value, or UNKNOWN
    class_shares: Array  # what the weights of each class add up to

    def __len__(self) -> int:
        return len(self.rows)

    def take(self, places: Array) -> "Mixture":
        names = "rows", "origins", "classes", "levels"
        return replace(self, **{name: getattr(self, name)[places] for name in names})

    @cached_property
    def plain_weights(self) -> Array:
        """Weights by which the versions of each example add up to 1."""
        return 1 / np.bincount(self.origins)[self.origins]

    @cached_property
    def weights(self) -> Array:
        """Weights that add up to 1, and give every class the same mix of each concept's values."""
        weights, classes = self.plain_weights, self.classes
        for _ in range(RAKINGS if self.levels.shape[1] > 1 else 1):
            for levels in self.levels.T - UNKNOWN:
                cells = classes * (levels.max() + 1) + levels
                wanted = np.bincount(levels, self.plain_weights)[levels]
                weights = weights * wanted / np.bincount(cells, weights)[cells]
        weights = weights / np.bincount(classes, weights)[classes]
        weights = np.minimum(weights, HEAVIEST / np.bincount(classes)[classes])
        weights *= self.class_shares[classes] / np.bincount(classes, weights)[classes]
        return weights / weights.sum()

    def subsample(self, random: np.random.Generator, *, by_class: bool) -> Array:
        """Draw entries that are balanced with no weights. An example's versions stay together.

        ``by_class`` thins each class only as far as it must, which changes the classes' shares.
        """
        chances, strata = self.weights / self.plain_weights, self.classes * by_class
        for stratum in np.unique(strata):
            members = strata == stratum
            chances[members] /= np.quantile(
                chances[members], SPARED, weights=self.weights[members], method="inverted_cdf"
            )
        return np.flatnonzero(random.random(self.origins.max() + 1)[self.origins] < chances)

"""Cross-validation that keeps groups whole, and intervals that count groups."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.stats import t as student

from carscope.arrays import Array


def assign_folds(has_concept: Array, groups: Array, folds: int) -> Array:
    """Each example's fold. Groups are dealt out in order of their share with the concept and size.

    Ties keep the order of first appearance. This does the job of StratifiedGroupKFold, which
    would take longer than the fits of a permutation test.
    """
    _, first, codes = np.unique(groups, return_index=True, return_inverse=True)
    sizes = np.bincount(codes)
    shares = np.bincount(codes, weights=has_concept) / sizes
    # The two sides are dealt large to small and small to large, which evens the folds' sizes.
    order = np.lexsort([first, np.where(shares > 0.5, sizes, -sizes), shares])
    fold = np.empty(len(sizes), dtype=int)
    fold[order] = np.arange(len(sizes)) % folds
    return fold[codes]


@dataclass(frozen=True)
class GroupFolds:
    folds: int

    def split(
        self, _examples: Array, labels: Array, groups: Array
    ) -> Iterator[tuple[Array, Array]]:
        return splits(assign_folds(labels, groups, self.folds))


def splits(fold: Array) -> Iterator[tuple[Array, Array]]:
    for held in np.unique(fold):
        yield np.flatnonzero(fold != held), np.flatnonzero(fold == held)


def standard_error(values: Array, groups: Array) -> Array:
    """Of the mean down the first axis, with whole groups as the units that were sampled."""
    codes = np.unique(groups, return_inverse=True)[1]
    count = codes.max() + 1
    totals = np.zeros((count, *values.shape[1:]))
    np.add.at(totals, codes, values - values.mean(axis=0))
    return np.sqrt((totals**2).sum(axis=0) * count / max(count - 1, 1)) / len(values)


def share_interval(correct: Array, groups: Array, level: float = 0.95) -> tuple[float, float]:
    """Wilson's interval for a share, for as many independent examples as the groups are worth."""
    share, count = float(correct.mean()), len(np.unique(groups))
    variance = float(standard_error(correct, groups)) ** 2
    # With no errors, nothing shows how alike a group's examples are: count each group once.
    worth = np.clip(share * (1 - share) / variance, count, len(correct)) if variance else count
    spread = student.ppf((1 + level) / 2, max(count - 1, 1)) ** 2 / worth
    centre = (share + spread / 2) / (1 + spread)
    half = np.sqrt(spread * share * (1 - share) + spread**2 / 4) / (1 + spread)
    return max(0.0, min(share, centre - half)), min(1.0, max(share, centre + half))

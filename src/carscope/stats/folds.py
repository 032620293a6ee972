"""Cross-validation folds that keep groups whole."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from carscope.util.arrays import Array


class Fold(NamedTuple):
    train: Array
    has_concept: Array  # of the training rows
    test: Array


def assign_folds(has_concept: Array, groups: Array, folds: int) -> Array:
    """Each example's fold. Groups are dealt out in order of their share with the concept and size.

    Ties keep the order of first appearance. StratifiedGroupKFold gives other folds, and takes
    hundreds of times as long: far longer than the fits of a permutation test.
    """
    _, first, codes = np.unique(groups, return_index=True, return_inverse=True)
    sizes = np.bincount(codes)
    shares = np.bincount(codes, weights=has_concept) / sizes
    # The two sides are dealt large to small and small to large, which evens the folds' sizes.
    order = np.lexsort([first, np.where(shares > 0.5, sizes, -sizes), shares])
    fold = np.empty(len(sizes), dtype=int)
    fold[order] = np.arange(len(sizes)) % folds
    return fold[codes]


def splits(fold: Array) -> Iterator[tuple[Array, Array]]:
    for held in np.flatnonzero(np.bincount(fold)):
        yield np.flatnonzero(fold != held), np.flatnonzero(fold == held)

"""Setting examples aside, class by class or by whole groups."""

from dataclasses import replace

import numpy as np
import pandas as pd

from carscope.errors import InputError
from carscope.paper.data import CaseData, Split
from carscope.util.arrays import Array
from carscope.util.seeds import derive_seed

INDISPENSABLE = 0.25  # a group with this share of a class or concept is not set aside


def with_validation(
    examples: CaseData, truth: pd.DataFrame, fraction: float, seed: int
) -> CaseData:
    random = np.random.default_rng(derive_seed(seed, "validation"))
    training, splits = examples.rows(Split.TRAIN), examples.splits.copy()
    labels = examples.labels[training]
    if examples.groups is None:
        chosen = by_class(labels, fraction, random)
    else:
        kinds = np.column_stack([labels[:, None] == np.unique(labels), truth.iloc[training] == 1])
        chosen = by_group(examples.groups[training], kinds, fraction, random)
    if not chosen.any():
        raise InputError(
            f"The {len(training):,} training examples are too few, or from too few patients, to "
            "set any aside for validation. Add data, or raise train.validation_fraction."
        )
    splits[training[chosen]] = Split.VALIDATION
    return replace(examples, splits=splits)


def by_class(labels: Array, fraction: float, random: np.random.Generator) -> Array:
    """A mask of about ``fraction`` of each class."""
    chosen = np.zeros(len(labels), dtype=bool)
    for label in np.unique(labels):
        rows = random.permutation(np.flatnonzero(labels == label))
        chosen[rows[: round(fraction * len(rows))]] = True
    return chosen


def by_group(groups: Array, kinds: Array, fraction: float, random: np.random.Generator) -> Array:
    """Choose whole groups with about ``fraction`` of the rows, but none that ``kinds`` need."""
    held = pd.DataFrame(kinds).groupby(groups).sum()
    spare = held.index[(held <= np.maximum(INDISPENSABLE * held.sum(), 1)).all(axis=1)]
    sizes = pd.Series(groups).value_counts()[random.permutation(spare)]
    return np.isin(groups, sizes.index[sizes.cumsum() - sizes < fraction * len(groups)])

"""Drawing balanced sets of examples with and without a concept, and reading them back."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from carscope.stats.folds import assign_folds
from carscope.util.arrays import Array

NO_FOLD = -1


@dataclass(frozen=True)
class ConceptSet:
    concept: str
    repeat: int
    rows: Array
    has_concept: Array
    groups: Array
    folds: Array | None  # for cross-validation, where there is no hold-out set
    paired: bool  # the positives come first, in the order of their negatives


def draw_set(
    sides: Sequence[Array], count: int, groups: Array, seed: int, *, paired: bool = False
) -> pd.DataFrame:
    """``count`` rows from each of ``sides``: those with the concept, then those without."""
    random = np.random.default_rng(seed)
    first, second = (random.permutation(len(side))[:count] for side in sides)
    rows = np.concatenate([sides[0][first], sides[1][first if paired else second]])
    has_concept = np.arange(2 * count) < count
    return pd.DataFrame(
        {"row": rows, "has_concept": has_concept, "group": groups[rows], "fold": NO_FOLD}
    )


def with_folds(members: pd.DataFrame, folds: int) -> pd.DataFrame:
    """For a set that is cross-validated, because it has no hold-out set."""
    sides, groups = members["has_concept"].to_numpy(), members["group"].to_numpy()
    return members.assign(fold=assign_folds(sides, groups, folds))


def join_sets(sets: Mapping[tuple[str, int, str], pd.DataFrame]) -> pd.DataFrame:
    """One table, from sets by their concept, repeat and role ("fit" or "holdout")."""
    joined = pd.concat(sets, names=["concept", "repeat", "role", "place"])
    return joined.droplevel("place").reset_index()


def each_set(sets: pd.DataFrame, role: str) -> Iterator[ConceptSet]:
    groups = sets[sets["role"] == role].groupby(["concept", "repeat"], sort=False)
    for (concept, repeat), members in groups:
        rows = members["row"].to_numpy()
        folded = "fold" in members and members["fold"].iloc[0] != NO_FOLD
        yield ConceptSet(
            concept,
            int(repeat),
            rows,
            members["has_concept"].to_numpy().astype(int),
            members["group"].to_numpy() if "group" in members else rows,
            members["fold"].to_numpy() if folded else None,
            "paired" in members and bool(members["paired"].all()),
        )


def with_holdouts(sets: pd.DataFrame) -> list[tuple[ConceptSet, ConceptSet | None]]:
    """Each set to fit, with the set that scores it, or None where it is cross-validated."""
    holdouts = {(drawn.concept, drawn.repeat): drawn for drawn in each_set(sets, "holdout")}
    return [(d, holdouts.get((d.concept, d.repeat))) for d in each_set(sets, "fit")]

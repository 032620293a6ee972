"""Drawing the examples that define and test each concept."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from carscope.arrays import Array
from carscope.errors import InputError
from carscope.examples import Examples, Split
from carscope.seeds import derive_seed

FEWEST = {"fit": 20, "holdout": 10}


@dataclass(frozen=True)
class ConceptSet:
    concept: str
    repeat: int
    rows: Array
    has_concept: Array
    groups: Array
    folds: Array | None  # for cross-validation, where there is no hold-out set
    paired: bool  # the positives come first, in the order of their negatives


def draw(
    examples: Examples, truth: pd.DataFrame, *, size: int, holdout: int, repeats: int, seed: int
) -> tuple[pd.DataFrame, list[str]]:
    """Balanced sets of distinct rows, and a note for each that is smaller than was asked.

    ``truth`` has a boolean column for each concept. The table's columns are concept, repeat,
    role ("fit" or "holdout"), row and has_concept.
    """
    drawn, notes = [], []
    own_split = len(examples.rows(Split.CONCEPTS)) > 0
    sources = {"fit": Split.CONCEPTS if own_split else Split.TRAIN, "holdout": Split.TEST}
    for concept in truth:
        has_concept = truth[concept].to_numpy()
        for role, wanted in {"fit": size, "holdout": holdout}.items():
            pool = examples.rows(sources[role])
            sides = pool[has_concept[pool]], pool[~has_concept[pool]]
            count = min(wanted, *map(len, sides))
            split = "training" if role == "fit" else "test"
            supply = (
                f"The {split} split has {len(sides[0])} examples with {concept!r} and "
                f"{len(sides[1])} without"
            )
            if count < min(wanted, FEWEST[role]):
                raise InputError(f"{supply}. Add examples: {FEWEST[role]} a side are the fewest.")
            if count < wanted:
                notes.append(f"{supply}, so its {role} sets have {count} a side, not {wanted}.")
            for repeat in range(repeats):
                random = np.random.default_rng(derive_seed(seed, "sets", concept, repeat, role))
                rows = np.concatenate([random.permutation(side)[:count] for side in sides])
                identity = {"concept": concept, "repeat": repeat, "role": role}
                members = {"row": rows, "has_concept": has_concept[rows]}
                drawn.append(pd.DataFrame(identity | members))
    return pd.concat(drawn, ignore_index=True), notes


def each_set(sets: pd.DataFrame, role: str) -> Iterator[ConceptSet]:
    groups = sets[sets["role"] == role].groupby(["concept", "repeat"], sort=False)
    for (concept, repeat), members in groups:
        rows = members["row"].to_numpy()
        yield ConceptSet(
            concept,
            int(repeat),
            rows,
            members["has_concept"].to_numpy().astype(int),
            members["group"].to_numpy() if "group" in members else rows,
            members["fold"].to_numpy() if "fold" in members else None,
            "paired" in members and bool(members["paired"].all()),
        )

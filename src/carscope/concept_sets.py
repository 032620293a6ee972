"""Drawing the examples that define and test each concept."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from carscope.arrays import Array
from carscope.errors import InputError
from carscope.examples import Examples, Split
from carscope.method.folds import assign_folds
from carscope.seeds import derive_seed
from carscope.wording import counted, listed, quoted

FEWEST, FOLDS = 20, 5  # examples a side; folds where a hold-out would be smaller than that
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


@dataclass(frozen=True)
class Drawn:
    sets: pd.DataFrame  # concept, repeat, role ("fit" or "holdout"), row and has_concept
    skipped: pd.DataFrame  # concept, positives and negatives
    notes: list[str]


def draw(
    examples: Examples, truth: pd.DataFrame, *, size: int, holdout: int, repeats: int, seed: int
) -> Drawn:
    """Balanced sets of distinct, real rows. ``truth`` has 1, 0 or NaN for each row and concept.

    A concept with too few training or test examples is drawn from all rows, and cross-validated.
    """
    real = np.flatnonzero(examples.splits != Split.RESAMPLED)
    groups = np.arange(len(truth)) if examples.groups is None else examples.groups
    parts, skipped, short, folded = [], [], [], []
    for concept in truth:
        known = truth[concept].to_numpy(np.float64)
        sides = {
            role: [rows[known[rows] == side] for side in (1, 0)]
            for role, rows in {
                "fit": examples.concept_rows(),
                "holdout": examples.holdout_rows(),
                "all": real,
            }.items()
        }
        supply = {role: min(map(len, both)) for role, both in sides.items()}
        if supply["all"] < FEWEST:
            skipped.append((concept, *map(len, sides["all"])))
            continue
        wanted = {"fit": size, "holdout": holdout}
        if supply["fit"] < FEWEST or supply["holdout"] < min(holdout, FEWEST):
            wanted, sides["fit"], supply["fit"] = {"fit": size}, sides["all"], supply["all"]
            folded.append(quoted(concept))
        for role, most in wanted.items():
            count = min(most, supply[role])
            if count < most:
                short.append((concept, role, count, most))
            for repeat in range(repeats):
                random = np.random.default_rng(derive_seed(seed, "sets", concept, repeat, role))
                rows = np.concatenate([random.permutation(side)[:count] for side in sides[role]])
                has_concept = known[rows] == 1
                members = {"row": rows, "has_concept": has_concept, "group": groups[rows]}
                members["fold"] = np.full(len(rows), NO_FOLD)
                if "holdout" not in wanted:
                    members["fold"] = assign_folds(has_concept, groups[rows], FOLDS)
                identity = {"concept": concept, "repeat": repeat, "role": role}
                parts.append(pd.DataFrame(identity | members))
    left_out = pd.DataFrame(skipped, columns=["concept", "positives", "negatives"])
    if not parts:
        raise InputError(f"{_skipped_note(left_out)} That leaves none. Add examples.")
    unused = ["group"] * (examples.groups is None) + ["fold"] * (not folded)
    notes = [_skipped_note(left_out)] if skipped else []
    if folded:
        notes.append(
            f"Too few examples for a hold-out set: {listed(folded)}. Their probes are "
            "cross-validated over all rows, including those that the model was trained on."
        )
    sets = pd.concat(parts, ignore_index=True).drop(columns=unused)
    return Drawn(sets, left_out, notes + _shortage_notes(short))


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


def _skipped_note(skipped: pd.DataFrame) -> str:
    counts = (f"{quoted(c)} ({p:,} with, {n:,} without)" for c, p, n in skipped.to_numpy())
    return (
        f"Skipped {counted(len(skipped), 'concept')}, as {FEWEST} a side are the fewest: "
        f"{listed(counts, 4)}."
    )


def _shortage_notes(short: list[tuple[str, str, int, int]]) -> list[str]:
    notes = []
    for role, name in {"fit": "sets to fit", "holdout": "hold-out sets"}.items():
        if found := [entry for entry in short if entry[1] == role]:
            counts = listed((f"{count} for {quoted(concept)}" for concept, _, count, _ in found), 5)
            notes.append(f"Some {name} have fewer than {found[0][3]} examples a side: {counts}.")
    return notes

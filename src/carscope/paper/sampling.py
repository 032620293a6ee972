"""Choosing which of a case's splits each concept's sets are drawn from."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from carscope.concepts.sets import draw_set, join_sets, with_folds
from carscope.errors import InputError
from carscope.paper.data import CaseData, Split
from carscope.util.seeds import derive_seed
from carscope.util.wording import counted, listed, quoted

FEWEST, FOLDS = 20, 5  # examples a side; folds where a hold-out would be smaller than that


@dataclass(frozen=True)
class DrawnSets:
    sets: pd.DataFrame  # concept, repeat, role ("fit" or "holdout"), row and has_concept
    skipped: pd.DataFrame  # concept, positives and negatives
    notes: list[str]


def draw(
    examples: CaseData, truth: pd.DataFrame, *, size: int, holdout: int, repeats: int, seed: int
) -> DrawnSets:
    """Balanced sets of distinct, real rows. ``truth`` has 1, 0 or NaN for each row and concept.

    A concept with too few training or test examples is drawn from all rows, and cross-validated.
    """
    real = np.flatnonzero(examples.splits != Split.RESAMPLED)
    groups = np.arange(len(truth)) if examples.groups is None else examples.groups
    pools = {"fit": examples.concept_rows(), "holdout": examples.holdout_rows(), "all": real}
    parts, skipped, folded = {}, [], []
    short: dict[str, list[str]] = {"fit": [], "holdout": []}
    for concept in truth:
        known = truth[concept].to_numpy(np.float64)
        sides = {role: [rows[known[rows] == s] for s in (1, 0)] for role, rows in pools.items()}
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
                short[role].append(f"{count} for {quoted(concept)}")
            for repeat in range(repeats):
                set_seed = derive_seed(seed, "sets", concept, repeat, role)
                members = draw_set(sides[role], count, groups, set_seed)
                parts[concept, repeat, role] = (
                    members if "holdout" in wanted else with_folds(members, FOLDS)
                )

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
    for role, name, most in (("fit", "sets to fit", size), ("holdout", "hold-out sets", holdout)):
        if counts := listed(short[role], 5):
            notes.append(f"Some {name} have fewer than {most} examples a side: {counts}.")
    return DrawnSets(join_sets(parts).drop(columns=unused), left_out, notes)


def _skipped_note(skipped: pd.DataFrame) -> str:
    counts = (f"{quoted(c)} ({p:,} with, {n:,} without)" for c, p, n in skipped.to_numpy())
    return (
        f"Skipped {counted(len(skipped), 'concept')}, as {FEWEST} a side are the fewest: "
        f"{listed(counts, 4)}."
    )

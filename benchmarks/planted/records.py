"""One audited concept beside its true effect, and the error rates over many."""

from typing import Any

import numpy as np
import pandas as pd

from carscope.util.arrays import Array

# The largest true effect on any class, at which it is absent, real, or large.
ABSENT, REAL, LARGE = 0.02, 0.1, 0.15
TARGET = 1  # the class that a shortcut goes with
# Change the method against the first, and report the second.
FIRST_SEEDS = {"develop": 1000, "report": 2000}


def record(result: Any, concept: str, truth: Array, **about: Any) -> dict[str, Any]:
    """``truth`` is by class. The interval that is checked is the target class's."""
    found = result.tables["verdicts"].set_index("concept").loc[concept]
    cell = result.tables["effects"].query("concept == @concept").iloc[TARGET]
    return {
        **about,
        "concept": concept,
        "true": truth[TARGET],
        "true_size": abs(truth).max(),
        **found[["evidence", "verdict", "basis", "examples", "flipped", "assumed"]],
        **cell[["effect", "effect_low", "effect_high", "bound"]],
        "covered": cell["effect_low"] - 1e-6 <= truth[TARGET] <= cell["effect_high"] + 1e-6,
    }


def share(flags: pd.Series) -> str:
    return f"{flags.sum():.0f} of {flags.count()}" if len(flags) else ""


def print_table(header: list[str], rows: list[list[str]]) -> None:
    for row in [header, ["---"] * len(header), *rows]:
        print(f"| {' | '.join(row)} |")
    print()


def summarise_edits(every: pd.DataFrame) -> None:
    def row(name: str, own: pd.DataFrame) -> list[str]:
        used, cleared = own["verdict"] == "used", own["verdict"] == "not_used"
        by_mean = own["basis"] != "flips"
        wrong = (used & by_mean & (own["true_size"] < ABSENT)) | (
            cleared & (own["true_size"] >= REAL)
        )
        across = (used & by_mean & (own["true_size"] < own["bound"])) | (
            cleared & (own["true_size"] >= own["bound"])
        )
        unsure, near = ~(used | cleared), own["true_size"].between(ABSENT, REAL)
        flags = wrong, across, unsure[~near], unsure[near], own["covered"]
        return [name, *map(share, flags)]

    header = [
        "Edits",
        "Wrong",
        "Across the bound",
        "Undecided: absent or real",
        "Undecided: in between",
        "Interval holds",
    ]
    print_table(
        header, [row(*part) for part in [*every.groupby("suite", sort=False), ("All", every)]]
    )
    print(f"Largest gap to a plain loop: {np.abs(every['effect'] - every['loop']).max():.1e}\n")


def summarise_observed(every: pd.DataFrame, title: str) -> None:
    def row(name: str, own: pd.DataFrame) -> list[str]:
        size, verdict = own["true_size"], own["verdict"]
        flags = [
            verdict[size >= LARGE] == "used",
            verdict[size >= REAL] == "not_used",
            verdict[size < ABSENT] == "used",
            verdict[size < ABSENT] == "cannot_tell",
            verdict == "cannot_tell",
            own["covered"],
            own["covered"][size >= LARGE],
        ]
        return [name, *map(share, flags)]

    header = [title, "Large, caught", "Real, cleared", "Absent, called used", "Absent, undecided"]
    header += ["Any, undecided", "Interval holds", "Of large effects"]
    print_table(
        header, [row(*part) for part in [*every.groupby("suite", sort=False), ("All", every)]]
    )

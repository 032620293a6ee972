"""A run's outcome in a few lines, for a terminal. It imports little, as a repeated run must."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from carscope.util.wording import decimals, effect_phrase, verdict_lines

Rows = Sequence[Mapping[str, Any]]  # of a table, as text or as numbers
MEASURES = {
    "accuracy": "Accuracy",
    "balanced_accuracy": "Balanced accuracy",
    "worst_group": "Worst group",
}
NOTHING_FOUND = "Nothing held on the held-out examples. That clears only what was tried."


def outcome_lines(manifest: Mapping[str, Any], rows_of: Callable[[str], Rows]) -> list[str]:
    if manifest.get("action") == "scan":
        return [*map(_finding, range(1, 1000), rows_of("findings"))] or [NOTHING_FOUND]
    if manifest.get("action") == "repair":
        return _repair(manifest["repaired"], rows_of)
    return verdict_lines(rows_of("verdicts"))


def is_true(cell: Any) -> bool:
    return str(cell) == "True"


def repair_outcome(checks: Rows) -> str:
    failed = [row for row in checks if is_true(row["breached"])]
    if not failed:
        return "The repair worked."
    if all(row["outcome"] == "cannot_tell" for row in failed):
        return "The repair is not proved."
    costly = all(is_true(row["is_cost"]) for row in failed)
    return "The repair costs too much accuracy." if costly else "The repair did not work."


def _finding(rank: int, row: Mapping[str, Any]) -> str:
    effect, low, high = decimals(*(float(row[f"effect{end}"]) for end in ("", "_low", "_high")))
    flipped = float(row["flipped"] or 0)
    flips = f", flipping {flipped:.0%} of the predictions" * (flipped >= 0.005)
    status = row["status"] + " and expected" * is_true(row["expected"])
    return (
        f"{rank}. {row['finding']}: {status}, {effect} ({low} to {high}) on {row['label']}{flips}"
    )


def _repair(repaired: Sequence[str], rows_of: Callable[[str], Rows]) -> list[str]:
    lines, before = (
        [repair_outcome(rows_of("gates"))],
        {row["concept"]: row for row in rows_of("verdicts_before")},
    )
    for row in rows_of("verdicts"):
        name = row["concept"]
        lines.append(name + " (only measured)" * (name not in repaired))
        lines += [
            f"  {when:<6}  {own['verdict']}, {effect_phrase(own)}"
            for when, own in {"before": before[name], "after": row}.items()
        ]
    return lines + [
        f"{MEASURES[row['measure']]:<17}  {float(row['accuracy_before']):.1%} to "
        f"{float(row['accuracy_after']):.1%}"
        for row in rows_of("costs")
    ]

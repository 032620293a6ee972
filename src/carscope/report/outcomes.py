"""A run's outcome in a few lines, for a terminal. It imports little, as a repeated run must."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from carscope.report.untested import untested_lines
from carscope.util.wording import decimals, effect_phrase, listed, quoted, verdict_lines

Rows = Sequence[Mapping[str, Any]]  # of a table, as text or as numbers
MEASURES = {
    "accuracy": "Accuracy",
    "balanced_accuracy": "Balanced accuracy",
    "worst_group": "Worst group",
}
QUALITIES = {"brier": "Brier score", "auc": "AUC"}
NOTHING_FOUND = "Nothing held on the held-out examples. That clears only what was tried."


def outcome_lines(manifest: Mapping[str, Any], rows_of: Callable[[str], Rows]) -> list[str]:
    if manifest.get("action") == "scan":
        findings = [*map(_finding, range(1, 1000), rows_of("findings"))] or [NOTHING_FOUND]
        return [*untested_lines(rows_of("untested")), *findings]
    if manifest.get("action") == "repair":
        return _repair(manifest["repaired"], rows_of)
    return verdict_lines(rows_of("verdicts"))


def is_true(cell: Any) -> bool:
    return str(cell) == "True"


def outcome_of(rows_of: Callable[[str], Rows]) -> str:
    """Of a repair. A folder from before there were four has only its gates to say."""
    breached = any(is_true(row["breached"]) for row in rows_of("gates"))
    return rows_of("repair")[0].get("outcome", "failed" if breached else "removed")


def repair_outcome(rows_of: Callable[[str], Rows]) -> str:
    outcome = outcome_of(rows_of)
    if outcome == "removed":
        return "The repair worked."
    if outcome == "not_needed":
        return "The model needs no repair, and comes back as it was."
    if outcome == "reduced" and "removed" in (row["outcome"] for row in rows_of("outcomes")):
        return "The repair removed some of the concepts, and not all."
    if outcome == "reduced":
        return "The repair reduced the effect, and is not proved to have removed it all."
    failed = [row for row in rows_of("gates") if is_true(row["breached"])]
    if any(is_true(row["is_cost"]) and row["outcome"] == "not_met" for row in failed):
        return "The repair costs too much accuracy."
    unproved = all(row["outcome"] == "cannot_tell" for row in failed)
    return "The repair is not proved." if unproved else "The repair did not work."


def reduction_phrase(row: Mapping[str, Any]) -> str:
    size, low, high = (float(row[f"reduction{end}"]) for end in ("", "_low", "_high"))
    phrase = f"reduced by at least {low:.3f} (an estimated {size:.3f}, and at most {high:.3f})"
    return f"{phrase} {row['test']}".strip()


def group_name(row: Mapping[str, Any]) -> str:
    """For a row of a table of accuracies by group."""
    side = f"{'with' if is_true(row['has_concept']) else 'without'} {quoted(row['concept'])}"
    value = f"with {quoted(row['value'])} as {row['concept']}" if row.get("value") else side
    return f"class {quoted(row['label'])} {value}"


def worst_groups(cost: Mapping[str, Any], groups: Rows) -> str:
    """The worst group before a repair need not be the worst after it, so each is named."""
    cells = [row for row in groups if is_true(row["repaired"])]
    first, last = (
        max(
            (row for row in cells if float(row[name]) == float(cost[name])),
            key=lambda row: (-float(row["accuracy_before"]), int(row["examples"])),
        )
        for name in ("accuracy_before", "accuracy_after")
    )

    def accuracy(row: Mapping[str, Any], when: str) -> str:
        return f"{float(row[f'accuracy_{when}']):.1%}"

    if first is last:
        return f"{accuracy(first, 'before')} to {accuracy(last, 'after')}, in {group_name(first)}"
    return (
        f"{accuracy(first, 'before')} before, in {group_name(first)} (now "
        f"{accuracy(first, 'after')}). {accuracy(last, 'after')} after, in {group_name(last)} "
        f"(was {accuracy(last, 'before')})"
    )


def on_one_class(
    rows: Sequence[Mapping[str, Any]], effects: Sequence[Rows]
) -> list[Mapping[str, Any]]:
    """A concept's verdict in two models, with each model's table of effects.

    Where one model does not use it, that model's effect is given for the other's class.
    """
    aligned = [*rows]
    for side in (1, 0):
        row, other = aligned[side], aligned[1 - side]
        if row["verdict"] != "not_used" or row["label"] == other["label"]:
            continue
        for cell in effects[side]:
            if (cell["concept"], cell["label"]) == (row["concept"], other["label"]):
                figures = {
                    name: cell[name] for name in ("label", "effect", "effect_low", "effect_high")
                }
                aligned[side] = {**row, **figures, "lowest": "", "highest": ""}
    return aligned


def _finding(rank: int, row: Mapping[str, Any]) -> str:
    effect, low, high = decimals(*(float(row[f"effect{end}"]) for end in ("", "_low", "_high")))
    flipped = float(row["flipped"] or 0)
    flips = f", flipping {flipped:.0%} of the predictions" * (flipped >= 0.005)
    status = row["status"] + " and expected" * is_true(row["expected"])
    return (
        f"{rank}. {row['finding']}: {status}, {effect} ({low} to {high}) on {row['label']}{flips}"
    )


def _repair(repaired: Sequence[str], rows_of: Callable[[str], Rows]) -> list[str]:
    lines = [repair_outcome(rows_of)]
    before, after, outcomes = (
        {row["concept"]: row for row in rows_of(table)}
        for table in ("verdicts_before", "verdicts", "outcomes")
    )
    for name in {**after, **outcomes}:
        found = outcomes.get(name, {})
        if found.get("outcome") == "skipped":
            lines.append(f"{name} (skipped). {found['untested']}")
            continue
        lines.append(name + " (only measured)" * (name not in repaired))
        effects = [rows_of("effects_before"), rows_of("effects")]
        both = on_one_class([before[name], after[name]], effects)
        lines += [
            f"  {when:<6}  {own['verdict']}, {effect_phrase(own)}"
            for when, own in zip(("before", "after"), both, strict=True)
        ]
        lines += [
            f"  {'':<6}  {row['verdict']} {row['test']}, {effect_phrase(row)}"
            for row in rows_of("tests")
            if row["concept"] == name and row["test"] and row["verdict"] != "not_used"
        ]
        lines += (
            [f"  It is {reduction_phrase(found)}."] if found.get("outcome") == "reduced" else []
        )
        lines += [f"  Not tested: {found['untested']}"] if found.get("untested") else []
    lines += [
        f"{QUALITIES[row['measure']]:<17}  {float(row['original']):.3f} to "
        f"{float(row['repaired']):.3f}, against {float(row['yardstick']):.3f} for a model without "
        f"the concept {row['test']}".strip()
        for row in rows_of("quality")
        if not row["label"]
    ]
    lines += [
        f"{MEASURES[row['measure']]:<17}  "
        + (
            worst_groups(row, rows_of("groups"))
            if row["measure"] == "worst_group"
            else f"{float(row['accuracy_before']):.1%} to {float(row['accuracy_after']):.1%}"
        )
        for row in rows_of("costs")
    ]
    stronger = [row["finding"] for row in rows_of("rescan") if is_true(row["stronger"])]
    return lines + [f"It now leans harder on {listed(stronger, 4)}."] * bool(stronger)

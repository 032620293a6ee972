"""A run's outcome in a few lines, for a terminal. It imports little, as a repeated run must."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from carscope.util.wording import decimals, effect_phrase, listed, quoted, verdict_lines

Rows = Sequence[Mapping[str, Any]]  # of a table, as text or as numbers
RowsOf = Callable[[str], Rows]  # by the table's name; no rows if the run has no such table
MEASURES = {
    "accuracy": "Accuracy",
    "balanced_accuracy": "Balanced accuracy",
    "worst_group": "Worst group",
}
QUALITIES = {"brier": "Brier score", "auc": "AUC"}
EFFECT = ("effect", "effect_low", "effect_high")
SHOWN = 5  # weak spots
NOTHING_FOUND = "Nothing held on the held-out examples. That clears only what was tried."


def outcome_lines(manifest: Mapping[str, Any], rows_of: RowsOf) -> list[str]:
    if manifest.get("action") == "scan":
        findings = [*map(_finding, range(1, 1000), rows_of("findings"))] or [NOTHING_FOUND]
        gaps = [f"Not tested: {names}. {reason}" for names, reason in untested(rows_of)]
        spots = [f"Weak spot: {weak_spot_phrase(row)}" for row in rows_of("weak_spots")[:SHOWN]]
        cleared = listed(harmless(rows_of))
        return [*gaps, *findings, *spots, *[f"Harmless: {cleared}"] * bool(cleared)]
    if manifest.get("action") == "repair":
        return _repair(manifest["repaired"], rows_of)
    return verdict_lines(rows_of("verdicts"))


def is_true(cell: Any) -> bool:
    return str(cell) == "True"


def title_of(manifest: Mapping[str, Any]) -> str:
    return manifest.get("name", manifest["case"])


def breached(rows_of: RowsOf) -> Rows:
    """Select the gates, or the checks of a repair, that did not pass."""
    return [row for row in rows_of("gates") if is_true(row["breached"])]


def breach_phrase(row: Mapping[str, Any]) -> str:
    return f"{row['concept']} {row['demand']}, but {row['detail']}"


def untested(rows_of: RowsOf) -> list[tuple[str, str]]:
    """Group what a scan could not test, as pairs of names and the reason that they share."""
    names: dict[str, list[str]] = {}
    for row in rows_of("untested"):
        fair = " (expected)" * is_true(row.get("expected"))
        names.setdefault(row["detail"], []).append(row["untested"] + fair)
    return [(listed(some, 5), reason) for reason, some in names.items()]


def harmless(rows_of: RowsOf) -> list[str]:
    """Name the subjects that a scan tested and cleared."""
    cleared = (row["subject"] for row in rows_of("rejected") if is_true(row.get("harmless")))
    return [*dict.fromkeys(cleared)]


def error_phrase(row: Mapping[str, Any]) -> str:
    """Say how much worse the model is on a weak spot than elsewhere."""
    inside, outside, label = (
        float(row["error"]),
        float(row["error_elsewhere"]),
        quoted(row["label"]),
    )
    phrases = {
        "error rate": f"is wrong on {inside:.0%} of the examples, against {outside:.0%}",
        "missed": f"misses {inside:.0%} of class {label}, against {outside:.0%}",
        "false alarms": f"is wrong {inside:.0%} of the time it says {label}, against {outside:.0%}",
    }
    by_size = f"is off by {inside:.3g} on average, against {outside:.3g}"
    return f"{phrases.get(row['measure'], by_size)} elsewhere"


def weak_spot_phrase(row: Mapping[str, Any]) -> str:
    return f"{row['weak_spot']}, where the model {error_phrase(row)}"


def strengthened(rows_of: RowsOf) -> str:
    """Name the cues that a model leans on harder after its repair."""
    return listed((row["finding"] for row in rows_of("rescan") if is_true(row["stronger"])), 4)


def outcome_of(rows_of: RowsOf) -> str:
    """Read a repair's outcome. The first release stored none, so there its checks decide."""
    return rows_of("repair")[0].get("outcome", "failed" if breached(rows_of) else "removed")


def repair_outcome(rows_of: RowsOf) -> str:
    outcome = outcome_of(rows_of)
    if outcome == "removed":
        return "The repair worked."
    if outcome == "not_needed":
        return "The model needs no repair, and comes back as it was."
    if outcome == "reduced" and "removed" in (row["outcome"] for row in rows_of("outcomes")):
        return "The repair removed some of the concepts, and not all."
    if outcome == "reduced":
        return "The repair reduced the effect, and is not proved to have removed it all."
    failed = breached(rows_of)
    if any(is_true(row["is_cost"]) and row["outcome"] == "not_met" for row in failed):
        return "The repair costs too much accuracy."
    unproved = all(row["outcome"] == "cannot_tell" for row in failed)
    return "The repair is not proved." if unproved else "The repair did not work."


def reduction_phrase(row: Mapping[str, Any]) -> str:
    size, low, high = (float(row[f"reduction{end}"]) for end in ("", "_low", "_high"))
    phrase = f"reduced by at least {low:.3f} (an estimated {size:.3f}, and at most {high:.3f})"
    return f"{phrase} {row['test']}".strip()


def _group_name(row: Mapping[str, Any]) -> str:
    side = f"{'with' if is_true(row['has_concept']) else 'without'} {quoted(row['concept'])}"
    value = f"with {quoted(row['value'])} as {row['concept']}" if row.get("value") else side
    return f"class {quoted(row['label'])} {value}"


def worst_groups(cost: Mapping[str, Any], groups: Rows) -> str:
    """Name the worst group before a repair and after it, which need not be the same one."""

    def worst(column: str) -> Mapping[str, Any]:
        def rank(row: Mapping[str, Any]) -> tuple[float, ...]:
            gap = abs(float(row[column]) - float(cost[column]))
            return gap, float(row["accuracy_before"]), -int(row["examples"])

        return min((row for row in groups if is_true(row["repaired"])), key=rank)

    def accuracy(row: Mapping[str, Any], when: str) -> str:
        return f"{float(row[f'accuracy_{when}']):.1%}"

    first, last = worst("accuracy_before"), worst("accuracy_after")
    if first is last:
        return f"{accuracy(first, 'before')} to {accuracy(last, 'after')}, in {_group_name(first)}"
    return (
        f"{accuracy(first, 'before')} before, in {_group_name(first)} (now "
        f"{accuracy(first, 'after')}). {accuracy(last, 'after')} after, in {_group_name(last)} "
        f"(was {accuracy(last, 'before')})"
    )


def paired_verdicts(rows_of: RowsOf) -> dict[str, list[Mapping[str, Any]]]:
    """Pair each concept's verdicts in two models, the earlier first.

    Where one model does not use it, that model's effect is given for the other's class.
    """
    before = {row["concept"]: row for row in rows_of("verdicts_before")}
    after = [row for row in rows_of("verdicts") if row["concept"] in before]
    pairs = {row["concept"]: [before[row["concept"]], row] for row in after}
    for side, table in ((1, "effects"), (0, "effects_before")):
        cells = {(cell["concept"], cell["label"]): cell for cell in rows_of(table)}
        for concept, pair in pairs.items():
            row, label = pair[side], pair[1 - side]["label"]
            if row["verdict"] == "not_used" and row["label"] != label and (concept, label) in cells:
                figures = {name: cells[concept, label][name] for name in EFFECT}
                pair[side] = {**row, **figures, "label": label, "lowest": "", "highest": ""}
    return pairs


def _finding(rank: int, row: Mapping[str, Any]) -> str:
    effect, low, high = decimals(*(float(row[name]) for name in EFFECT))
    flipped = float(row["flipped"] or 0)
    flips = f", flipping {flipped:.0%} of the predictions" * (flipped >= 0.005)
    status = row["status"] + " and expected" * is_true(row["expected"])
    role, start, end = row.get("role", "suspect"), row.get("from_value"), row.get("to_value")
    between = f", from {quoted(start)} to {quoted(end)}" if start and end else ""
    why = f". {row['why']}" if "why" in row and role == "suspect" else ""
    figures = f"{effect} ({low} to {high}) on {row['label']}{between}{flips}"
    return f"{rank}. {row['finding']}: {role}, {status}, {figures}{why}"


def _repair(repaired: Sequence[str], rows_of: RowsOf) -> list[str]:
    lines, verdicts = [repair_outcome(rows_of)], paired_verdicts(rows_of)
    outcomes, tests = {row["concept"]: row for row in rows_of("outcomes")}, rows_of("tests")
    for name in {**verdicts, **outcomes}:
        outcome = outcomes.get(name, {})
        if outcome.get("outcome") == "skipped":
            lines.append(f"{name} (skipped). {outcome['untested']}")
            continue
        lines.append(name + " (only measured)" * (name not in repaired))
        for when, row in zip(("before", "after"), verdicts[name], strict=True):
            lines.append(f"  {when:<6}  {row['verdict']}, {effect_phrase(row)}")
        lines += [
            f"  {'':<6}  {row['verdict']} {row['test']}, {effect_phrase(row)}"
            for row in tests
            if row["concept"] == name and row["test"] and row["verdict"] != "not_used"
        ]
        if outcome.get("outcome") == "reduced":
            lines.append(f"  It is {reduction_phrase(outcome)}.")
        if outcome.get("untested"):
            lines.append(f"  Not tested: {outcome['untested']}")
    lines += [
        f"{QUALITIES[row['measure']]:<17}  {float(row['original']):.3f} to "
        f"{float(row['repaired']):.3f}, against {float(row['yardstick']):.3f} for a model without "
        f"the concept {row['test']}".strip()
        for row in rows_of("quality")
        if not row["label"]
    ]
    for row in rows_of("costs"):
        change = f"{float(row['accuracy_before']):.1%} to {float(row['accuracy_after']):.1%}"
        if row["measure"] == "worst_group":
            change = worst_groups(row, rows_of("groups"))
        lines.append(f"{MEASURES[row['measure']]:<17}  {change}")
    stronger = strengthened(rows_of)
    return lines + [f"It now leans harder on {stronger}."] * bool(stronger)

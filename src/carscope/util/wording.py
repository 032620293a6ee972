"""Helpers for writing sentences in messages and reports."""

import re
import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import Any


def listed(items: Iterable[str], most: int = 6) -> str:
    names = list(items)
    if len(names) > most:
        names = [*names[: most - 1], f"{len(names) - most + 1:,} more"]
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def size_of(count: float) -> str:
    """Write a number of bytes in MB or GB."""
    return f"{count / 1e9:,.1f} GB" if count >= 1e9 else f"{count / 1e6:.0f} MB"


def quoted(name: str) -> str:
    return f"\N{LEFT SINGLE QUOTATION MARK}{name}\N{RIGHT SINGLE QUOTATION MARK}"


def marked(marks: Iterable[str]) -> str:
    """Say that the data are simulated or a subset, if they are."""
    words = {"simulated": "simulated data", "subset": "a subset of the data"}
    return listed(words[mark] for mark in marks)


def are_tiny(*values: float) -> bool:
    """Whether three decimals would show next to nothing of them, as in a quantity's own units."""
    return 0 < max(map(abs, values)) < 0.005


def decimals(*values: float, sign: str = "+") -> list[str]:
    return [f"{value:{sign}z{'.2e' if are_tiny(*values) else '.3f'}}" for value in values]


def effect_phrase(row: Any) -> str:
    """Describe the effect in a row of the verdicts. One too small to count may read as zero."""
    if row.get("basis") == "flips":  # no class's mean has changed by enough to name it
        return row.get("reason") or f"it flips {float(row['flipped']):.0%} of the predictions"
    values = [float(row[name]) for name in ("effect", "effect_low", "effect_high")]
    is_used = row["verdict"] == "used"
    effect, low, high = decimals(*values) if is_used else [f"{v:+z.3f}" for v in values]
    detail = times_as_likely(row) + between_values(row)
    return f"{effect} ({low} to {high}) on {row['label']}{detail}"


def times_as_likely(row: Any) -> str:
    """Give the ratio for an effect on a rare class, whose change says little without it."""
    ratio = float(row.get("ratio") or "nan")
    if row["verdict"] != "used" or str(row.get("rare")) != "True" or not 0 < ratio < 1e9:
        return ""
    return f", to {factor(ratio)} times what it was"


def factor(ratio: float) -> str:
    return f"{ratio:{',.0f' if ratio >= 10 else '.2f' if ratio >= 0.1 else '.2g'}}"


def between_values(row: Any) -> str:
    """Name the two values that an effect is between, if the concept has several."""
    lowest, highest = row.get("lowest"), row.get("highest")
    several = isinstance(lowest, str) and lowest != highest and abs(float(row["effect"])) > 1e-9
    return f", from {quoted(lowest)} to {quoted(highest)}" if several else ""


def value_names(values: Sequence[Any]) -> list[str]:
    """Short names that tell these values apart."""

    def name(value: Any, digits: int) -> str:
        if value is None or value != value or value == "":
            return "empty"
        if not isinstance(value, float):
            return str(value)
        return f"{value:.0f}" if value.is_integer() and abs(value) < 1e15 else f"{value:.{digits}g}"

    for digits in (4, 8, 17):
        if len({*(names := [name(value, digits) for value in values])}) == len(values):
            return names
    return [*map(repr, values)]


def verdict_lines(rows: Sequence[Mapping[str, Any]]) -> list[str]:
    """Write the verdicts table as lines for a terminal."""
    by_class = [row["concept"] for row in rows if row.get("basis") == "class"]
    lines = [_verdict_line(row) for row in rows if row["concept"] not in by_class]
    return [*lines, follows_class(by_class)] if by_class else lines


def follows_class(concepts: Sequence[str]) -> str:
    verb, them = ("goes", "it") if len(concepts) == 1 else ("go", "them")
    return (
        f"{listed(map(quoted, concepts))} {verb} so closely with the class that carscope cannot "
        f"tell whether the model uses {them}."
    )


def _verdict_line(row: Mapping[str, Any]) -> str:
    start = f"{row['concept']}: {row['verdict']}"
    if row["verdict"] == "cannot_tell":
        return f"{start}, as {row['reason']}"
    if row.get("evidence") == "observed":
        proxies = " through proxies" if row.get("basis") == "proxies" else ""
        return f"{start}{proxies}, {effect_phrase(row)}, as observed and not by edits"
    flipped = float(row.get("flipped") or 0) * (row.get("basis") != "flips")
    flips = f", flipping {flipped:.0%} of the predictions" if flipped >= 0.005 else ""
    small = ", real but small" if row.get("basis") == "small" else ""
    return f"{start}{small}, {effect_phrase(row)}{flips}"


def printable(text: str) -> str:
    """Escape whatever would move the cursor, or fail on a terminal that lacks the letter."""
    plain = "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)
    encoding = sys.stdout.encoding or "utf-8"
    return plain.encode(encoding, "backslashreplace").decode(encoding)


def redacted(text: str) -> str:
    """Return ``text`` without the user name and password of any URL in it."""
    return re.sub(r"(?<=://)[^/\s]*@", "", text)

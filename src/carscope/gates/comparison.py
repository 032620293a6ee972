"""What differs between two runs."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from carscope.config.params import as_text
from carscope.results.result import Result
from carscope.util.wording import decimals, listed

ABSENT = "-"
# Each table with intervals: the columns that name a row, and its figure.
FIGURES = (
    ("effects", ["concept", "label"], "effect"),
    ("values", ["concept", "value", "label"], "effect"),
    ("verdicts", ["concept"], "flipped"),
    ("usage", ["concept", "layer", "label"], "effect"),
    ("accuracy_by_concept", ["concept", "layer", "probe"], "accuracy"),
    ("grading_accuracy", ["concept"], "accuracy"),
    ("grading_outcomes", ["concept", "label"], "tcar"),
    ("set_size", ["concept", "probe", "size"], "accuracy"),
)
HEADLINES = ("model/", "global/")  # metrics with no interval
Change = tuple[str, str, str]  # what, in the first run, in the second


@dataclass(frozen=True)
class Interval:
    value: float
    low: float
    high: float

    def __str__(self) -> str:
        value, low, high = decimals(self.value, self.low, self.high, sign="-")
        return f"{value} ({low} to {high})"


@dataclass(frozen=True)
class Comparison:
    inputs: list[Change]
    verdicts: list[Change]
    figures: list[Change]  # whose intervals do not overlap, furthest apart first
    compared: int  # figures with an interval in both runs
    unmatched: int  # and in only one
    headlines: list[Change]


def compare(first: Result, second: Result) -> Comparison:
    before, after = _intervals(first), _intervals(second)
    gaps = {
        key: max(before[key].low - new.high, new.low - before[key].high)
        for key, new in after.items()
        if key in before
    }
    figures = [
        (_named(key), str(before[key]), str(after[key]))
        for key in sorted(gaps, key=lambda key: -gaps[key])
        if gaps[key] > 0
    ]
    return Comparison(
        inputs=_changes(
            _inputs(first.manifest, second.manifest), _inputs(second.manifest, first.manifest)
        ),
        verdicts=_changes(dict(_verdicts(first)), dict(_verdicts(second))),
        figures=figures,
        compared=len(gaps),
        unmatched=len(before.keys() ^ after.keys()),
        headlines=_changes(_headlines(first), _headlines(second)),
    )


def _changes(first: Mapping[str, str], second: Mapping[str, str]) -> list[Change]:
    rows = [(key, first.get(key, ABSENT), second.get(key, ABSENT)) for key in {**first, **second}]
    return [row for row in rows if row[1] != row[2]]


def _inputs(manifest: Mapping[str, Any], other: Mapping[str, Any]) -> dict[str, str]:
    """A repair stands for the model that it made."""
    digests, parameters = dict(manifest["digests"]), manifest["parameters"]
    if manifest.get("action") == "repair":
        # The first repairs recorded only the original's weights.
        digests = (
            digests
            if digests.pop("original_weights", None)
            else digests | {"weights": "unrecorded"}
        )
    if manifest.get("action") != other.get("action"):
        parameters = {key: value for key, value in parameters.items() if key in other["parameters"]}
    found = {
        "audit": manifest.get("name", manifest["case"]),
        "studies": listed(manifest["studies"], 20),
        "marks": listed(manifest.get("marks", [])) or ABSENT,
        **manifest.get("source", {}),
        **{f"digest of {name}": digest[:12] for name, digest in digests.items()},
        **{key: as_text(value) for key, value in parameters.items()},
        **{f"version of {name}": value for name, value in manifest["versions"].items()},
        "ran on": manifest["device"],
    }
    # Copies in MLflow may have this file withheld, and then it cannot be said to differ.
    if manifest["parameters"].get("show_examples", True):
        found["digest of concept sets"] = manifest["files"].get("tables/concept_sets.csv", "")[:12]
    return {name: value for name, value in found.items() if value}


def _verdicts(result: Result) -> Iterator[tuple[str, str]]:
    for row in result.verdicts.itertuples():
        yield f"use of {row.concept}", row.verdict
    for row in result.tables["findings"].itertuples() if "findings" in result.tables else []:
        yield f"finding: {row.finding}", row.status
    for row in result.concepts.dropna(subset="present").itertuples():
        found = "present" if row.present else "not present"
        yield f"{row.concept} at {row.layer}, by {row.probe}", found
    for row in result.tables["gates"].itertuples() if "gates" in result.tables else []:
        yield f"gate: {row.concept} {row.demand}", "breached" if row.breached else "passed"


def _intervals(result: Result) -> dict[tuple[str, ...], Interval]:
    rows = {}
    for name, keys, figure in FIGURES:
        columns = [*keys, figure, f"{figure}_low", f"{figure}_high"]
        if (table := result.tables.get(name)) is not None and {*columns} <= {*table}:
            for *key, value, low, high in table[columns].dropna().itertuples(index=False):
                rows[name, figure, *map(str, key)] = Interval(value, low, high)
    return rows


def _named(key: tuple[str, ...]) -> str:
    table, figure, *names = key
    title = (
        figure
        if table in ("effects", "values", "verdicts", "usage", "accuracy_by_concept")
        else f"{table} {figure}"
    )
    return f"{title}: {', '.join(names)}"


def _headlines(result: Result) -> dict[str, str]:
    metrics = result.metrics
    if "repair/accuracy/after" in metrics:  # in the first repairs, model/ was of the original
        metrics = {"model/accuracy": metrics["repair/accuracy/after"]}
    return {name: f"{value:.4f}" for name, value in metrics.items() if name.startswith(HEADLINES)}

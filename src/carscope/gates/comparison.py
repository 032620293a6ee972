"""What differs between two runs."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import pandas as pd

from carscope.config.params import as_text
from carscope.effects.judging import CANNOT_TELL, NOT_USED, USED
from carscope.report.answers import STATES, WORDS, change_sentence
from carscope.report.outcomes import title_of
from carscope.results.result import Result
from carscope.util.wording import decimals, effect_phrase, listed, quoted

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


class Interval(NamedTuple):
    value: float
    low: float
    high: float

    def __str__(self) -> str:
        return "{} ({} to {})".format(*decimals(*self, sign="-"))


class NotableChange(NamedTuple):
    """A gate, finding or verdict that changed, as a card of the page."""

    is_worse: bool  # in the second run
    kind: str
    badge: str
    sentence: str
    detail: str = ""
    concept: str = ""  # if both runs have a verdict on it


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
        inputs=_changes(_inputs(first, second), _inputs(second, first)),
        verdicts=_changes(dict(_states(first)), dict(_states(second))),
        figures=figures,
        compared=len(gaps),
        unmatched=len(before.keys() ^ after.keys()),
        headlines=_changes(_headlines(first), _headlines(second)),
    )


def changes(first: Result, second: Result) -> pd.DataFrame:
    """Word the gates, findings and verdicts that changed, with those that got worse first."""
    every = [*_gates(first, second), *_findings(first, second), *_verdicts(first, second)]
    return pd.DataFrame(sorted(every, key=lambda c: not c.is_worse), columns=NotableChange._fields)


def about_model(run: Result) -> tuple[dict[str, str], dict[str, float]]:
    """Give the digests and metrics of a run's model. A repair stands for the one that it made."""
    digests = dict(run.manifest["digests"])
    if run.manifest.get("action") != "repair":
        return digests, run.metrics
    # The first release stored the original's weights and model/accuracy under these names.
    if not digests.pop("original_weights", None):
        digests["weights"] = "unrecorded"
    return digests, {"model/accuracy": run.metrics["repair/accuracy/after"]}


def _changes(first: Mapping[str, str], second: Mapping[str, str]) -> list[Change]:
    rows = [(key, first.get(key, ABSENT), second.get(key, ABSENT)) for key in {**first, **second}]
    return [row for row in rows if row[1] != row[2]]


def _inputs(run: Result, other_run: Result) -> dict[str, str]:
    manifest, other = run.manifest, other_run.manifest
    digests, parameters = about_model(run)[0], manifest["parameters"]
    if manifest.get("action") != other.get("action"):
        parameters = {key: value for key, value in parameters.items() if key in other["parameters"]}
    inputs = {
        "audit": title_of(manifest),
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
        inputs["digest of concept sets"] = manifest["files"].get("tables/concept_sets.csv", "")[:12]
    return {name: value for name, value in inputs.items() if value}


def _keyed(run: Result, table: str, *keys: str) -> dict[str, dict[str, Any]]:
    rows = run.tables.get(table, pd.DataFrame()).to_dict("records")
    return {" ".join(row[key] for key in keys): row for row in rows}


def _states(run: Result) -> Iterator[tuple[str, str]]:
    for concept, row in _keyed(run, "verdicts", "concept").items():
        yield f"use of {concept}", row["verdict"]
    for finding, row in _keyed(run, "findings", "finding").items():
        yield f"finding: {finding}", row["status"]
    for test in run.concepts.dropna(subset="present").itertuples():
        state = "present" if test.present else "not present"
        yield f"{test.concept} at {test.layer}, by {test.probe}", state
    for gate, row in _keyed(run, "gates", "concept", "demand").items():
        yield f"gate: {gate}", "breached" if row["breached"] else "passed"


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
    title = f"{table} {figure}" if table.startswith(("grading", "set_size")) else figure
    return f"{title}: {', '.join(names)}"


def _headlines(result: Result) -> dict[str, str]:
    metrics = about_model(result)[1]
    return {name: f"{value:.4f}" for name, value in metrics.items() if name.startswith(HEADLINES)}


def _gates(first: Result, second: Result) -> Iterator[NotableChange]:
    before, after = (_keyed(run, "gates", "concept", "demand") for run in (first, second))
    for gate, row in after.items():
        was_breached = gate in before and before[gate]["breached"]
        if row["breached"] and not was_breached:
            in_first = "passed" if gate in before else "did not have"
            sentence = f"B breaches a gate that A {in_first}: {gate}."
            yield NotableChange(True, "breached", "Breached", sentence, f"In B, {row['detail']}.")
        elif was_breached and not row["breached"]:
            sentence = f"B passes a gate that A breached: {gate}."
            yield NotableChange(False, "passed", "Passed", sentence)


def _findings(first: Result, second: Result) -> Iterator[NotableChange]:
    """Match findings by subject, as one cue may be named a little differently in each scan."""
    if {run.manifest.get("action") for run in (first, second)} != {"scan"}:
        return
    before, after = (_keyed(run, "findings", "subject") for run in (first, second))
    for key, row in after.items():
        name, status = row["finding"], row["status"]
        effect = f"In B, its effect is {effect_phrase(row | {'verdict': USED})}."
        if key not in before:
            kind = "expected" if row["expected"] else status
            sentence = f"B has a {status} finding that A lacks: {name}."
            yield NotableChange(not row["expected"], kind, "New", sentence, effect)
        elif status != before[key]["status"]:
            sentence = f"The finding {name} was {before[key]['status']}, and is now {status}."
            is_worse = status == "confirmed" and not row["expected"]
            yield NotableChange(is_worse, status, status.capitalize(), sentence, effect)
    for row in (row for key, row in before.items() if key not in after):
        sentence = f"B's scan did not find {row['finding']}, which A's did."
        caveat = "Only an audit can show that it is not used."
        yield NotableChange(False, "passed", "Gone", sentence, caveat)
    old, new = (_keyed(run, "untested", "subject") for run in (first, second))
    for row in (row for key, row in new.items() if key not in old):
        sentence = f"B's scan could not test {row['untested']}."
        yield NotableChange(True, CANNOT_TELL, "Untested", sentence, row["detail"])


def _verdicts(first: Result, second: Result) -> Iterator[NotableChange]:
    before, after = (_keyed(run, "verdicts", "concept") for run in (first, second))
    for name, row in after.items():
        now, was = row["verdict"], before.get(name, {}).get("verdict")
        if was is None and now != NOT_USED:
            sentence = f"{quoted(name)} is {STATES[now]} in B, and has no verdict in A."
            yield NotableChange(True, now, WORDS[now], sentence)
        elif was not in (None, now):
            sentence = change_sentence(name, was, now)
            is_worse = [*STATES].index(now) > [*STATES].index(was)
            yield NotableChange(is_worse, now, WORDS[now], sentence, concept=name)

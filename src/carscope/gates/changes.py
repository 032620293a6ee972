"""The gates, findings and verdicts that changed between two runs, with the worst first."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import pandas as pd

from carscope.effects.judging import CANNOT_TELL, NOT_USED, USED
from carscope.report.answers import WORDS
from carscope.results.result import Result
from carscope.util.wording import effect_phrase, quoted

STATES = {NOT_USED: "not used", CANNOT_TELL: "undecided", USED: "used"}  # from best to worst


class Change(NamedTuple):
    is_worse: bool  # in the second run
    kind: str
    badge: str
    sentence: str
    detail: str = ""
    concept: str = ""  # if both runs have a verdict on it


def changes(first: Result, second: Result) -> pd.DataFrame:
    every = [*_gates(first, second), *_findings(first, second), *_verdicts(first, second)]
    return pd.DataFrame(sorted(every, key=lambda c: not c.is_worse), columns=Change._fields)


def _keyed(result: Result, table: str, *keys: str) -> dict[tuple[str, ...], dict[str, Any]]:
    rows = result.tables.get(table, pd.DataFrame()).to_dict("records")
    return {tuple(row[key] for key in keys): row for row in rows}


def _gates(first: Result, second: Result) -> Iterator[Change]:
    before, after = (_keyed(run, "gates", "concept", "demand") for run in (first, second))
    for key, row in after.items():
        was_breached, demand = key in before and before[key]["breached"], " ".join(key)
        if row["breached"] and not was_breached:
            in_first = "passed" if key in before else "did not have"
            sentence = f"B breaches a gate that A {in_first}: {demand}."
            yield Change(True, "breached", "Breached", sentence, f"In B, {row['detail']}.")
        elif was_breached and not row["breached"]:
            yield Change(False, "passed", "Passed", f"B passes a gate that A breached: {demand}.")


def _findings(first: Result, second: Result) -> Iterator[Change]:
    """By subject, as one cue may be named a little differently in each scan."""
    if {run.manifest.get("action") for run in (first, second)} != {"scan"}:
        return
    before, after = (_keyed(run, "findings", "subject") for run in (first, second))
    for key, row in after.items():
        name, status = row["finding"], row["status"]
        effect = f"In B, its effect is {effect_phrase(row | {'verdict': USED})}."
        if key not in before:
            kind = "expected" if row["expected"] else status
            sentence = f"B has a {status} finding that A lacks: {name}."
            yield Change(not row["expected"], kind, "New", sentence, effect)
        elif status != before[key]["status"]:
            sentence = f"The finding {name} was {before[key]['status']}, and is now {status}."
            is_worse = status == "confirmed" and not row["expected"]
            yield Change(is_worse, status, status.capitalize(), sentence, effect)
    for row in (row for key, row in before.items() if key not in after):
        sentence = f"B's scan did not find {row['finding']}, which A's did."
        yield Change(
            False, "passed", "Gone", sentence, "Only an audit can show that it is not used."
        )
    old, new = (_keyed(run, "untested", "subject") for run in (first, second))
    for row in (row for key, row in new.items() if key not in old):
        sentence = f"B's scan could not test {row['untested']}."
        yield Change(True, CANNOT_TELL, "Untested", sentence, row["detail"])


def _verdicts(first: Result, second: Result) -> Iterator[Change]:
    before, after = (_keyed(run, "verdicts", "concept") for run in (first, second))
    for key, row in after.items():
        name, now, was = row["concept"], row["verdict"], before.get(key, {}).get("verdict")
        if was is None and now != NOT_USED:
            sentence = f"{quoted(name)} is {STATES[now]} in B, and has no verdict in A."
            yield Change(True, now, WORDS[now], sentence)
        elif was not in (None, now):
            sentence = f"{quoted(name)} was {STATES[was]}, and is now {STATES[now]}."
            is_worse = [*STATES].index(now) > [*STATES].index(was)
            yield Change(is_worse, now, WORDS[now], sentence, concept=name)

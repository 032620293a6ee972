"""Marking a scan's findings as expected, and judging the rest against the spec's gates."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from carscope.effects.judging import CANNOT_TELL
from carscope.gates.judging import COLUMNS, MET, NOT_MET
from carscope.scanning.testing import CONFIRMED
from carscope.scanning.texts import STOPS
from carscope.studies.shared.findings import Findings
from carscope.util.spelling import folded
from carscope.util.wording import listed, quoted


@dataclass(frozen=True)
class FindingsGate:
    most: int  # confirmed findings that are not expected
    known: Sequence[str] | None = None  # the subjects of a baseline's findings, which do not count
    number: int = 1  # in the spec

    @property
    def demand(self) -> str:
        which = "unexpected" if self.known is None else "new"
        limit = f"at most {self.most}" if self.most else "no"
        return f"must confirm {limit} {which} finding{'s' * (self.most > 1)}"


def reviewed(found: Findings, expected: Sequence[str], gates: Sequence[FindingsGate]) -> Findings:
    """The expected findings go last. ``number`` keeps each one's rank by harm."""
    table, untested = found.tables["findings"], found.tables["untested"]
    names = [{_key(row.finding), _key(row.subject)} for row in table.itertuples()]
    missed = [{_key(row.untested), _key(row.subject)} for row in untested.itertuples()]
    wanted = {_key(name): name for name in expected}
    table = table.assign(
        expected=np.array([bool(own & wanted.keys()) for own in names], bool),
        number=np.arange(len(table)) + 1,
    ).sort_values("expected", kind="stable")
    open_ = table[(table["status"] == CONFIRMED) & ~table["expected"]]
    # What is expected would not count if it were confirmed, so it need not be tested.
    untested = untested.assign(
        expected=np.array([bool(own & wanted.keys()) for own in missed], bool)
    )
    tables = found.tables | {"findings": table, "untested": untested}
    metrics = found.metrics | {"scan/unexpected": float(len(open_))}
    if gates:
        rows = [(g.number, "the scan", g.demand, *_outcome(g, table, untested)) for g in gates]
        tables["gates"] = pd.DataFrame(rows, columns=COLUMNS)
        metrics["gates/breached"] = float(tables["gates"]["breached"].sum())
    notes = found.notes
    if unseen := [
        name for key, name in wanted.items() if not any(key in own for own in names + missed)
    ]:
        notes = [*notes, f"Expected, and not found this time: {listed(map(quoted, unseen))}."]
    return Findings(tables, metrics, found.arrays, notes)


def _outcome(
    gate: FindingsGate, findings: pd.DataFrame, untested: pd.DataFrame
) -> tuple[str, bool, str]:
    known = {*map(_key, gate.known or ())}
    rows = [r for r in findings.itertuples() if not r.expected and _key(r.subject) not in known]
    names = [row.finding for row in rows if row.status == CONFIRMED]
    # An edit is only suspected where its effect looks past the bound, and its interval is wide.
    unsettled = [row.finding for row in rows if row.status != CONFIRMED and row.edit]
    missed = [
        row.untested
        for row in untested.itertuples()
        if not row.expected and _key(row.subject) not in known
    ]
    detail = f"it confirmed {listed(names, 5) or 'none'}"
    detail += f", and did not test {listed(missed, 5)}" * bool(missed)
    detail += f", and could not settle {listed(unsettled, 5)}" * bool(unsettled)
    in_doubt = missed or len(names) + len(unsettled) > gate.most
    outcome = NOT_MET if len(names) > gate.most else CANNOT_TELL if in_doubt else MET
    return outcome, outcome != MET, detail


def _key(name: str) -> str:
    """A phrase may be found with its full stop one night, and without it the next."""
    return folded(name).strip(f"{STOPS} ") or name

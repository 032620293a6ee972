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


def reviewed(scan: Findings, expected: Sequence[str], gates: Sequence[FindingsGate]) -> Findings:
    """Put the expected findings last, and judge the gates. ``number`` keeps each one's rank."""
    wanted, seen = {_key(name): name for name in expected}, set[str]()

    def marked(table: pd.DataFrame, column: str) -> pd.DataFrame:
        keys = [{_key(getattr(row, column)), _key(row.subject)} for row in table.itertuples()]
        seen.update(*keys)
        return table.assign(expected=np.array([bool(key & wanted.keys()) for key in keys], bool))

    table = marked(scan.tables["findings"], "finding")
    table = table.assign(number=np.arange(len(table)) + 1).sort_values("expected", kind="stable")
    # What is expected would not count if it were confirmed, so it need not be tested.
    untested = marked(scan.tables["untested"], "untested")
    tables = scan.tables | {"findings": table, "untested": untested}
    unexpected = (table["status"] == CONFIRMED) & ~table["expected"]
    metrics = scan.metrics | {"scan/unexpected": float(unexpected.sum())}
    if gates:
        rows = [(g.number, "the scan", g.demand, *_outcome(g, table, untested)) for g in gates]
        tables["gates"] = pd.DataFrame(rows, columns=COLUMNS)
        metrics["gates/breached"] = float(tables["gates"]["breached"].sum())
    unseen = listed(quoted(name) for key, name in wanted.items() if key not in seen)
    notes = scan.notes + [f"Expected, and not found this time: {unseen}."] * bool(unseen)
    return Findings(tables, metrics, scan.arrays, notes)


def _outcome(
    gate: FindingsGate, findings: pd.DataFrame, untested: pd.DataFrame
) -> tuple[str, bool, str]:
    known = {*map(_key, gate.known or ())}
    rows, gaps = (
        [row for row in table.itertuples() if not row.expected and _key(row.subject) not in known]
        for table in (findings, untested)
    )
    names = [row.finding for row in rows if row.status == CONFIRMED]
    # An edit is only suspected where its effect looks past the bound, and its interval is wide.
    unsettled = [row.finding for row in rows if row.status != CONFIRMED and row.edit]
    missed = [row.untested for row in gaps]
    detail = f"it confirmed {listed(names, 5) or 'none'}"
    detail += f", and did not test {listed(missed, 5)}" * bool(missed)
    detail += f", and could not settle {listed(unsettled, 5)}" * bool(unsettled)
    in_doubt = missed or len(names) + len(unsettled) > gate.most
    outcome = NOT_MET if len(names) > gate.most else CANNOT_TELL if in_doubt else MET
    return outcome, outcome != MET, detail


def _key(name: str) -> str:
    """Fold a name for matching. A phrase may have its full stop in one scan and not the next."""
    return folded(name).strip(f"{STOPS} ") or name

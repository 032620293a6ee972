"""Marking a scan's findings as expected, and judging the rest against the spec's gates."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from carscope.effects.judging import CANNOT_TELL
from carscope.gates.judging import COLUMNS, MET, NOT_MET
from carscope.scanning.corpus import STOPS
from carscope.scanning.roles import FindingRole
from carscope.scanning.testing import CONFIRMED
from carscope.studies.shared.findings import Findings
from carscope.util.spelling import folded
from carscope.util.wording import listed, quoted

FINDINGS, SUSPECTS, WEAK_SPOTS = "findings", "suspects", "weak_spots"


@dataclass(frozen=True)
class FindingsGate:
    most: int  # of those that are not expected
    known: Sequence[str] | None = None  # the subjects of a baseline's, which do not count
    number: int = 1  # in the spec
    counted: str = FINDINGS

    @property
    def demand(self) -> str:
        which = "unexpected" if self.known is None else "new"
        limit = f"at most {self.most}" if self.most else "no"
        noun = self.counted.replace("_", " ").removesuffix("s" * (self.most < 2))
        return f"must {'confirm' if self.counted == FINDINGS else 'find'} {limit} {which} {noun}"

    def counting(self, table: pd.DataFrame) -> list[Any]:
        known = {*map(_key, self.known or ())}
        return [
            row
            for row in table.itertuples()
            if not row.expected
            and _key(row.subject) not in known
            and (self.counted != SUSPECTS or row.role == FindingRole.SUSPECT)
        ]


def reviewed(scan: Findings, expected: Sequence[str], gates: Sequence[FindingsGate]) -> Findings:
    """Put the expected findings last, and judge the gates. ``number`` keeps each one's rank."""
    wanted, seen = {_key(name): name for name in expected}, set[str]()

    def marked(table: pd.DataFrame, column: str) -> pd.DataFrame:
        keys = [{_key(getattr(row, column)), _key(row.subject)} for row in table.itertuples()]
        if column == "weak_spot":  # that a column is a fair cue does not excuse failing on it
            keys = [{_key(name)} for name in table[column]]
        seen.update(*keys)
        return table.assign(expected=np.array([bool(key & wanted.keys()) for key in keys], bool))

    table = marked(scan.tables["findings"], "finding")
    table = table.assign(number=np.arange(len(table)) + 1).sort_values("expected", kind="stable")
    # What is expected would not count if it were confirmed, so it need not be tested.
    untested = marked(scan.tables["untested"], "untested")
    spots = marked(scan.tables[WEAK_SPOTS], "weak_spot")
    tables = scan.tables | {"findings": table, "untested": untested, WEAK_SPOTS: spots}
    unexpected = table[~table["expected"]]
    metrics = scan.metrics | {
        "scan/unexpected": float((unexpected["status"] == CONFIRMED).sum()),
        "scan/suspects": float((unexpected["role"] == FindingRole.SUSPECT).sum()),
    }

    def outcome(gate: FindingsGate) -> tuple[str, bool, str]:
        if gate.counted == WEAK_SPOTS:
            return _by_weak_spots(gate, spots, scan.metrics["scan/slices"])
        return _by_findings(gate, table, untested)

    if gates:
        rows = [(gate.number, "the scan", gate.demand, *outcome(gate)) for gate in gates]
        tables["gates"] = pd.DataFrame(rows, columns=COLUMNS)
        metrics["gates/breached"] = float(tables["gates"]["breached"].sum())
    unseen = listed(quoted(name) for key, name in wanted.items() if key not in seen)
    notes = scan.notes + [f"Expected, and not found this time: {unseen}."] * bool(unseen)
    return Findings(tables, metrics, scan.arrays, notes)


def _by_findings(
    gate: FindingsGate, findings: pd.DataFrame, untested: pd.DataFrame
) -> tuple[str, bool, str]:
    # A gap between protected groups can never be confirmed, and must count as a suspect.
    rows, every = gate.counting(findings), gate.counted == SUSPECTS
    names = [row.finding for row in rows if every or row.status == CONFIRMED]
    # An edit is only suspected where its effect looks past the bound, and its interval is wide.
    unsettled = [row.finding for row in rows if row.finding not in names and row.edit]
    missed = [row.untested for row in gate.counting(untested)]
    detail = f"it {'found' if every else 'confirmed'} {listed(names, 5) or 'none'}"
    detail += f", and did not test {listed(missed, 5)}" * bool(missed)
    detail += f", and could not settle {listed(unsettled, 5)}" * bool(unsettled)
    in_doubt = missed or len(names) + len(unsettled) > gate.most
    outcome = NOT_MET if len(names) > gate.most else CANNOT_TELL if in_doubt else MET
    return outcome, outcome != MET, detail


def _by_weak_spots(gate: FindingsGate, spots: pd.DataFrame, slices: float) -> tuple[str, bool, str]:
    if not slices:
        return CANNOT_TELL, True, "it had no labels, or nothing to slice the examples by"
    names = [*dict.fromkeys(row.weak_spot for row in gate.counting(spots))]
    is_breached = len(names) > gate.most
    return NOT_MET if is_breached else MET, is_breached, f"it found {listed(names, 5) or 'none'}"


def _key(name: str) -> str:
    """Fold a name for matching. A phrase may have its full stop in one scan and not the next."""
    return folded(name).strip(f"{STOPS} ") or name

"""Judging a run's findings against the gates of its spec."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import pandas as pd

from carscope.studies.shared.findings import Findings
from carscope.usage.trial import MOST_CLASSES
from carscope.usage.verdicts import CANNOT_TELL
from carscope.util.names import escape
from carscope.util.wording import decimals, effect_phrase, listed

CELL = ["layer", "concept", "label"]
COLUMNS = ["gate", "concept", "demand", "outcome", "breached", "detail"]
MET, NOT_MET = "met", "not_met"
Tables = Mapping[str, pd.DataFrame]
Outcome = tuple[str, str]  # MET, NOT_MET or CANNOT_TELL, and why


@dataclass(frozen=True)
class Gate:
    """A checked gate. It has either ``must_be``, or ``max_change`` and the baseline's effects."""

    concepts: Sequence[str]
    allow_cannot_tell: bool = False
    must_be: str | None = None
    layer: str = ""
    max_change: float = 0
    baseline: pd.DataFrame | None = None
    classes: int = 0  # how many the model has

    @property
    def study(self) -> str:
        return "significance" if self.must_be == "present" else "usage"

    @property
    def demand(self) -> str:
        if self.must_be == "present":
            return f"must be present at {self.layer}"
        if self.must_be:
            return f"must be {self.must_be.replace('_', ' ')}"
        return f"must stay within {self.max_change:g} of the baseline"


def judge(gates: Sequence[Gate], tables: Tables) -> Findings:
    table = pd.DataFrame(_rows(gates, tables), columns=COLUMNS)
    metrics = {"gates/breached": float(table.loc[table["breached"], "gate"].nunique())}
    named = [gate.concepts[0] for gate in gates if len(gate.concepts) == 1]
    for c in tables["usage"].itertuples() if "usage" in tables else []:
        if c.concept in named:  # however many classes there are
            name = f"concept/{escape(c.concept)}/{escape(c.layer)}/effect/{escape(c.label)}"
            metrics[name] = c.effect
    return Findings({"gates": table}, metrics)


def _rows(gates: Sequence[Gate], tables: Tables) -> Iterator[tuple[object, ...]]:
    for number, gate in enumerate(gates, 1):
        check = _presence if gate.must_be == "present" else _verdict if gate.must_be else _change
        for concept in gate.concepts:
            outcome, detail = check(gate, concept, tables)
            allowed = outcome == MET or (outcome == CANNOT_TELL and gate.allow_cannot_tell)
            yield number, concept, gate.demand, outcome, not allowed, detail


def _presence(gate: Gate, concept: str, tables: Tables) -> Outcome:
    tests = _of(concept, tables.get("significance"))
    if tests.empty:
        return CANNOT_TELL, "it was not tested; see the notes"
    test = next(
        row
        for row in tests.to_dict("records")
        if (row["layer"], row["probe"]) == (gate.layer, "car")
    )
    figures = f"accuracy {test['cv_accuracy']:.3f}, q = {test['q_value']:.3g}"
    if test["significant"]:
        return MET, f"it is present ({figures})"
    return NOT_MET, f"its region does no better than chance ({figures})"


def _verdict(gate: Gate, concept: str, tables: Tables) -> Outcome:
    if doubt := _doubt(concept, tables):
        return CANNOT_TELL, doubt
    row = _of(concept, tables["verdicts"]).iloc[0]
    outcome = MET if row["verdict"] == gate.must_be else NOT_MET
    return outcome, f"it is {row['verdict'].replace('_', ' ')}: {effect_phrase(row)}"


def _change(gate: Gate, concept: str, tables: Tables) -> Outcome:
    before, after = _of(concept, gate.baseline), _of(concept, tables.get("usage"))
    doubt = _doubt(concept, tables)
    if before.empty or after.empty:
        return CANNOT_TELL, doubt or "the baseline has no effects for it"
    cells = before.merge(after, "outer", CELL, suffixes=("_before", ""), indicator="found")
    effects, alone = cells[["effect_before", "effect"]], cells["found"] != "both"
    if gate.classes > MOST_CLASSES and {*before["layer"]} == {*after["layer"]}:
        # With so many classes, one whose effect is next to nothing has no row.
        effects = effects.mask(alone, effects.fillna(0), axis=0)
    moves = (effects["effect"] - effects["effect_before"]).abs()
    largest = ""
    if moves.notna().any():
        cell, (old, new) = cells.loc[moves.idxmax()], decimals(*effects.loc[moves.idxmax()])
        largest = f"its largest move is from {old} to {new}, on {cell['label']} at {cell['layer']}"
    if (moves > gate.max_change).any():
        return NOT_MET, largest
    if moves.isna().any():
        lacking = (f"{c.label} at {c.layer}" for c in cells[moves.isna()].itertuples())
        return CANNOT_TELL, f"only one of the runs has its effect on {listed(lacking, 3)}"
    return (CANNOT_TELL, doubt) if doubt else (MET, largest)


def _doubt(concept: str, tables: Tables) -> str:
    rows = _of(concept, tables.get("verdicts"))
    if rows.empty:
        return "the usage study gave it no verdict; see the notes"
    row = rows.iloc[0]
    return f"carscope cannot tell, as {row['reason']}" if row["verdict"] == CANNOT_TELL else ""


def _of(concept: str, table: pd.DataFrame | None) -> pd.DataFrame:
    return pd.DataFrame() if table is None or table.empty else table[table["concept"] == concept]

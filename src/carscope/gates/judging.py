"""Judging a run's findings against the gates of its spec."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import pandas as pd

from carscope.effects.judging import CANNOT_TELL, MOST_CLASSES
from carscope.studies.shared.findings import Findings, effect_metrics
from carscope.util.wording import decimals, effect_phrase, listed

GATED_STUDIES = ("verdicts", "usage", "significance")
COLUMNS = ["gate", "concept", "demand", "outcome", "breached", "detail"]
MET, NOT_MET = "met", "not_met"
Tables = Mapping[str, pd.DataFrame]
Outcome = tuple[str, str]  # MET, NOT_MET or CANNOT_TELL, and why


@dataclass(frozen=True)
class Gate:
    """A checked gate. It has ``must_be``, ``max_flipped``, or ``max_change`` and a baseline."""

    concepts: Sequence[str]
    allow_cannot_tell: bool = False
    must_be: str | None = None
    layer: str = ""
    max_change: float = 0
    baseline: pd.DataFrame | None = None  # its effects: by layer, if it has none at the output
    classes: int = 0  # how many the model has
    max_flipped: float = 0
    number: int = 0  # in the spec, where a scan's gates may come between

    @property
    def study(self) -> str:
        if self.baseline is not None and "layer" in self.baseline:
            return "usage"
        return "significance" if self.must_be == "present" else "verdicts"

    @property
    def demand(self) -> str:
        if self.must_be == "present":
            return f"must be present at {self.layer}"
        if self.must_be:
            return f"must be {self.must_be.replace('_', ' ')}"
        if self.max_flipped:
            return f"must flip at most {100 * self.max_flipped:g}% of the predictions"
        return f"must stay within {self.max_change:g} of the baseline"


def judge(gates: Sequence[Gate], tables: Tables) -> Findings:
    table = pd.DataFrame(_rows(gates, tables), columns=COLUMNS)
    metrics = {"gates/breached": float(table.loc[table["breached"], "gate"].nunique())}
    named = [gate.concepts[0] for gate in gates if len(gate.concepts) == 1]
    for effects in (tables[name] for name in ("effects", "usage") if name in tables):
        metrics |= effect_metrics(effects[effects["concept"].isin(named)])  # however many classes
    return Findings({"gates": table}, metrics)


def _rows(gates: Sequence[Gate], tables: Tables) -> Iterator[tuple[object, ...]]:
    for number, gate in enumerate(gates, 1):
        check = _presence if gate.must_be == "present" else _verdict
        if not gate.must_be:
            check = _flips if gate.max_flipped else _change
        for concept in gate.concepts:
            outcome, detail = check(gate, concept, tables)
            allowed = outcome == MET or (outcome == CANNOT_TELL and gate.allow_cannot_tell)
            yield gate.number or number, concept, gate.demand, outcome, not allowed, detail


def _presence(gate: Gate, concept: str, tables: Tables) -> Outcome:
    tests = _of(concept, tables.get("significance"))
    if tests.empty:
        return CANNOT_TELL, "it was not tested; see the notes"
    test = tests[(tests["layer"] == gate.layer) & (tests["probe"] == "car")].iloc[0]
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


def _flips(gate: Gate, concept: str, tables: Tables) -> Outcome:
    if (rows := _of(concept, tables.get("verdicts"))).empty:
        return CANNOT_TELL, _doubt(concept, tables)
    row = rows.iloc[0]
    share, low, high = row["flipped"], row["flipped_low"], row["flipped_high"]
    detail = f"it flips {share:.1%} ({low:.1%} to {high:.1%}) of {row['examples']:,} pairs"
    if high <= gate.max_flipped:
        return MET, detail
    if share > gate.max_flipped:
        return NOT_MET, detail
    return CANNOT_TELL, f"{detail}, too few to be sure"


def _change(gate: Gate, concept: str, tables: Tables) -> Outcome:
    by_layer = gate.study == "usage"
    before = _of(concept, gate.baseline)
    after = _of(concept, tables.get("usage" if by_layer else "effects"))
    doubt = _doubt(concept, tables)
    if before.empty or after.empty:
        return CANNOT_TELL, doubt or "the baseline has no effects for it"
    keys = ["label", "layer"] if by_layer else ["label"]
    cells = before.merge(after, "outer", keys, suffixes=("_before", ""), indicator="runs")
    places = cells[keys].agg(" at ".join, axis=1)
    effects, alone = cells[["effect_before", "effect"]], cells["runs"] != "both"
    if gate.classes > MOST_CLASSES and (not by_layer or {*before["layer"]} == {*after["layer"]}):
        # With so many classes, one whose effect is next to nothing has no row.
        effects = effects.mask(alone, effects.fillna(0), axis=0)
    moves = (effects["effect"] - effects["effect_before"]).abs()
    largest = ""
    if moves.notna().any():
        old, new = decimals(*effects.loc[moves.idxmax()])
        largest = f"its largest move is from {old} to {new}, on {places[moves.idxmax()]}"
    if (moves > gate.max_change).any():
        return NOT_MET, largest
    if len(unmatched := places[moves.isna()]):
        return CANNOT_TELL, f"only one of the runs has its effect on {listed(unmatched, 3)}"
    return (CANNOT_TELL, doubt) if doubt else (MET, largest)


def _doubt(concept: str, tables: Tables) -> str:
    rows = _of(concept, tables.get("verdicts"))
    if rows.empty:
        return "it has no verdict; see the notes"
    row = rows.iloc[0]
    return f"carscope cannot tell, as {row['reason']}" if row["verdict"] == CANNOT_TELL else ""


def _of(concept: str, table: pd.DataFrame | None) -> pd.DataFrame:
    return pd.DataFrame() if table is None or table.empty else table[table["concept"] == concept]

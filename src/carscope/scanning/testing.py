"""Testing the chosen candidates on the half of the examples that did not choose them."""

from dataclasses import dataclass, replace
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import false_discovery_control

from carscope.effects.adjustment import Adjustment
from carscope.effects.effect import Effect, Evidence
from carscope.effects.judging import USED, Standard, judge, p_past_bound
from carscope.effects.pairs import between_logits
from carscope.scanning.candidates import Accuracies, accuracies, harm, natural_accuracies
from carscope.scanning.choosing import OBSERVED, Lead, most_moved
from carscope.scanning.editing import Changes, Editor
from carscope.scanning.subject import FEWEST_TESTED, FEWEST_TESTED_GROUPS, Scanned
from carscope.scanning.untested import Untested

CONFIRMED, SUSPECTED = "confirmed", "suspected"
TOO_FEW = (
    f"A test needs {FEWEST_TESTED} held-out examples in {FEWEST_TESTED_GROUPS} groups, on each "
    "side. Add examples from more groups, or raise scan.edits."
)
INSEPARABLE = (
    "The held-out examples cannot separate it from the class. Add some where the two differ."
)
UNDECIDED = (
    "Its effect looks past the bound, but the held-out examples cannot tell it from none. Add "
    "examples from more groups, or raise scan.edits."
)


@dataclass(frozen=True, eq=False)
class Tested:
    lead: Lead
    effect: Effect  # on the lead's class alone
    changes: Changes | None = None


def held_out(editor: Editor, leads: list[Lead]) -> tuple[list[Tested], list[Untested]]:
    scanned = editor.scanned
    edited = [lead.candidate for lead in leads if lead.candidate.recipe]
    changes = {candidate: Changes(iter(scanned.testing.tolist())) for candidate in edited}
    editor.extend(changes, (editor.budget - editor.spent) // max(len(changes), 1))
    outcomes = [
        _by_edits(scanned, lead, changes[lead.candidate])
        if lead.candidate.recipe
        else _observed(scanned, lead)
        for lead in leads
    ]
    tested = [outcome for outcome in outcomes if isinstance(outcome, Tested)]
    return tested, [outcome for outcome in outcomes if isinstance(outcome, Untested)]


def judged(
    scanned: Scanned, tested: list[Tested], flipped: float
) -> tuple[pd.DataFrame, list[Untested]]:
    """Return a row for each, in their order, and the edits whose test settled nothing.

    The status is empty for those that did not hold.
    """
    if not tested:
        return pd.DataFrame(columns=["status", "harm", "subject"]), []
    level, effects = scanned.outputs.level, [test.effect for test in tested]
    standards = [
        Standard(scanned.bounds[[test.lead.label]], flipped, level, scanned.kind.has_classes)
        for test in tested
    ]
    judgements, p_past = judge(effects, standards), [*map(p_past_bound, effects, standards)]
    table = pd.DataFrame([_row(scanned, test, flipped) for test in tested])
    table["p_value"] = np.minimum(table["p_value"], p_past)  # which may rest on the flips alone
    table["q_value"] = false_discovery_control(table["p_value"])
    is_used = np.array([judgement.verdict == USED for judgement in judgements])
    # What was only observed must also point the way that the first half said.
    is_used &= (table["effect"].to_numpy() > 0) == [test.lead.rises for test in tested]
    is_used &= table["q_value"].to_numpy() <= level  # ``judge`` corrects no test of flips
    is_past = false_discovery_control(p_past) <= level
    table["status"] = np.select([is_past, is_used], [CONFIRMED, SUSPECTED], "")
    looks_large = (table["effect"].abs() >= table["bound"]) | (table["flipped"] >= flipped)
    undecided = compress(tested, looks_large & (table["status"] == ""))
    return table, [test.lead.candidate.untested(UNDECIDED) for test in undecided if test.changes]


def _by_edits(scanned: Scanned, lead: Lead, changes: Changes) -> Tested | Untested:
    rows = np.array(changes.rows, int)
    if not scanned.are_enough(rows):
        return lead.candidate.untested(TOO_FEW)
    effect, choices = between_logits(scanned.outputs, *changes.logits, np.stack([rows, rows])), 1
    estimate = effect.estimate
    if not lead.is_promising:  # so the proposing half has named no class
        label = most_moved(np.sign(estimate.effect) * (estimate.least + 1e-9) / scanned.bounds)
        lead, classes = replace(lead, label=label), len(scanned.bounds)
        choices = 1 if scanned.kind.exclusive and classes == 2 else classes
    lead = replace(lead, rises=bool(estimate.effect[lead.label] > 0))
    return Tested(lead, effect.of_class(lead.label, choices), changes)


def _observed(scanned: Scanned, lead: Lead) -> Tested | Untested:
    assert lead.candidate.members is not None
    if not scanned.can_compare(lead.candidate.members):
        return lead.candidate.untested(TOO_FEW)
    outputs, rows = scanned.outputs, scanned.compared
    has, responses = lead.candidate.members[rows], outputs.responses(rows)
    numbers = np.nan_to_num(scanned.labels[rows][:, [] if scanned.kind.exclusive else [lead.label]])
    comparison = Adjustment(
        has, outputs.dataset.groups[rows], [scanned.classes[rows] + 1], numbers, []
    )
    if not comparison.separable:
        return lead.candidate.untested(INSEPARABLE)
    effect = Effect(
        Evidence.OBSERVED,
        comparison.estimate(responses, outputs.level, outputs.typical_jump),
        without=responses[~has].mean(axis=0),
        net_flipped=comparison.weights @ scanned.kind.predictions(scanned.logits[rows]),
        examples=len(rows),
        pairs=np.empty((2, 0), int),
        flipped=(np.nan, 0, 0),
    )
    return Tested(lead, effect.of_class(lead.label))


def _row(scanned: Scanned, tested: Tested, least_flipped: float) -> dict[str, Any]:
    candidate, label, effect = tested.lead.candidate, tested.lead.label, tested.effect
    estimate = effect.estimate.within_one() if scanned.kind.has_classes else effect.estimate
    bound, accuracy = scanned.bounds[label], _accuracies(scanned, tested)
    size = abs(estimate.effect[0]) / bound
    if size < 1 and effect.flipped[1] >= least_flipped:  # it counts by its flips alone
        size = effect.flipped[0] / least_flipped
    size *= scanned.bounds.max() * (1 if candidate.recipe else OBSERVED)
    return {
        "finding": candidate.name,
        "kind": candidate.kind.value,
        "label": scanned.outputs.dataset.classes[label],
        "effect": estimate.effect[0],
        "effect_low": estimate.low[0],
        "effect_high": estimate.high[0],
        "p_value": estimate.p_value[0] * effect.choices,
        "evidence": effect.evidence.value,
        "bound": bound,
        "flipped": effect.flipped[0],
        "examples": effect.examples,
        "share": np.nan if candidate.members is None else candidate.members.mean(),
        "accuracy_with": accuracy.agreeing,
        "accuracy_against": accuracy.against,
        "harm": harm(size, candidate.members, accuracy),
        "subject": candidate.subject,
        "also": "; ".join(candidate.also),
        "edit": candidate.recipe.written() if candidate.recipe else "",
    }


def _accuracies(scanned: Scanned, tested: Tested) -> Accuracies:
    """On the examples as they are, or on edited ones if none is known to have the finding."""
    lead, changes = tested.lead, tested.changes
    if lead.candidate.members is not None:
        return natural_accuracies(
            scanned, lead.candidate.members, scanned.testing, lead.label, lead.rises
        )
    assert changes
    known = np.tile(scanned.labelled[changes.rows] & scanned.kind.has_classes, 2)
    labels, logits = scanned.labels[changes.rows * 2][known], np.concatenate(changes.logits)[known]
    has = np.repeat([False, True], len(changes.rows))[known]
    correct = scanned.kind.correct(logits, labels, lead.label)
    return accuracies(correct, has, (labels[:, lead.label] == 1) == lead.rises)

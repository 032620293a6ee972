"""Testing the chosen candidates on the half of the examples that did not choose them."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy.stats import false_discovery_control

from carscope.effects.adjustment import Adjustment
from carscope.effects.effect import Evidence
from carscope.effects.estimates import Estimate
from carscope.effects.pairs import between_logits
from carscope.scanning.candidates import Accuracies, accuracies, harm, natural_accuracies
from carscope.scanning.choosing import OBSERVED, Lead, most_moved
from carscope.scanning.editing import Changes, Editor
from carscope.scanning.subject import FEWEST_TESTED, FEWEST_TESTED_GROUPS, Scanned
from carscope.scanning.untested import Untested
from carscope.stats.estimates import p_share_above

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
    estimate: Estimate
    examples: int
    changes: Changes | None = None
    flipped: float = np.nan
    p_flips: float = 1.0  # that no more than the smallest share that counts are flipped
    choices: int = 1  # the classes that its class was picked from, on these very examples


def held_out(
    editor: Editor, leads: list[Lead], flipped: float
) -> tuple[list[Tested], list[Untested]]:
    scanned = editor.scanned
    changes = {
        own.candidate: Changes(iter(scanned.testing.tolist()))
        for own in leads
        if own.candidate.recipe
    }
    editor.extend(changes, (editor.budget - editor.spent) // max(len(changes), 1))
    outcomes = [
        _by_edits(scanned, own, changes[own.candidate], flipped)
        if own.candidate.recipe
        else _observed(scanned, own)
        for own in leads
    ]
    tested = [own for own in outcomes if isinstance(own, Tested)]
    return tested, [own for own in outcomes if isinstance(own, Untested)]


def judged(
    scanned: Scanned, tested: list[Tested], flipped: float
) -> tuple[pd.DataFrame, list[Untested]]:
    """A row for each, in their order, and the edits whose test settled nothing.

    The status is empty for those that did not hold.
    """
    if not tested:
        return pd.DataFrame(columns=["status", "harm", "subject"]), []
    level = scanned.outputs.level
    table = pd.DataFrame([_row(scanned, own, flipped) for own in tested])
    table["q_value"] = false_discovery_control(table["p_value"])
    # Confirming is a second, harder test: that the effect is past the bound, and not only past 0.
    confirmed = false_discovery_control(table.pop("p_confirmed")) <= level
    large = table.pop("large")
    status = np.select([confirmed, large & (table["q_value"] <= level)], [CONFIRMED, SUSPECTED], "")
    undecided = [tested[place] for place in np.flatnonzero(large & (status == ""))]
    return table.assign(status=status), [
        own.lead.candidate.untested(UNDECIDED) for own in undecided if own.changes
    ]


def _by_edits(scanned: Scanned, lead: Lead, changes: Changes, flipped: float) -> Tested | Untested:
    rows = np.array(changes.rows, int)
    if not scanned.are_enough(rows):
        return lead.candidate.untested(TOO_FEW)
    outputs, choices = scanned.outputs, 1
    measured = between_logits(outputs, *changes.logits, np.stack([rows, rows]))
    estimate = measured.estimate
    if not lead.is_promising:  # so the proposing half has named no class
        label = most_moved(np.sign(estimate.effect) * (estimate.least + 1e-9) / scanned.bounds)
        lead, classes = replace(lead, label=label), len(scanned.bounds)
        choices = 1 if scanned.kind.exclusive and classes == 2 else classes
    lead = replace(lead, rises=bool(estimate.effect[lead.label] > 0))
    flips = scanned.kind.flips(*changes.logits, outputs.spread)
    p_flips = p_share_above(flips, outputs.dataset.groups[rows], flipped)
    return Tested(lead, estimate, measured.examples, changes, flips.mean(), p_flips, choices)


def _observed(scanned: Scanned, lead: Lead) -> Tested | Untested:
    assert lead.candidate.members is not None
    if not scanned.can_compare(lead.candidate.members):
        return lead.candidate.untested(TOO_FEW)
    outputs, rows = scanned.outputs, scanned.compared
    has = lead.candidate.members[rows]
    numbers = np.nan_to_num(scanned.labels[rows][:, [] if scanned.kind.exclusive else [lead.label]])
    comparison = Adjustment(
        has, outputs.dataset.groups[rows], [scanned.classes[rows] + 1], numbers, []
    )
    if not comparison.separable:
        return lead.candidate.untested(INSEPARABLE)
    return Tested(
        lead,
        comparison.estimate(outputs.responses(rows), outputs.level, outputs.typical_jump),
        len(rows),
    )


def _row(scanned: Scanned, tested: Tested, flipped: float) -> dict[str, object]:
    lead, own, label = tested.lead, tested.lead.candidate, tested.lead.label
    effect, bound = tested.estimate.effect[label], scanned.bounds[label]
    towards = effect if lead.rises else -effect
    # Both tails, as an edit's direction is read off these same examples.
    tails = sum(tested.estimate.p_beyond(side * scanned.bounds)[label] for side in (1, -1))
    p_large, p_any = (tested.choices * p for p in (tails, tested.estimate.p_value[label]))
    by_flips = tested.p_flips < p_large and towards < bound
    found = _accuracies(scanned, tested)
    size = max(abs(effect), np.nan_to_num(tested.flipped) / flipped * bound * by_flips)
    size = size / bound * scanned.bounds.max() * (1 if own.recipe else OBSERVED)
    estimate = tested.estimate.within_one() if scanned.kind.has_classes else tested.estimate
    return {
        "finding": own.name,
        "kind": own.kind.value,
        "label": scanned.outputs.dataset.classes[label],
        "effect": effect,
        "effect_low": estimate.low[label],
        "effect_high": estimate.high[label],
        "p_value": min(1.0, 2 * min(p_any, tested.p_flips)) if own.recipe else p_any,
        "p_confirmed": min(1.0, 2 * min(p_large, tested.p_flips)) if own.recipe else 1.0,
        "large": towards >= bound or tested.flipped >= flipped,
        "evidence": (Evidence.EDITS if own.recipe else Evidence.OBSERVED).value,
        "bound": bound,
        "flipped": tested.flipped,
        "examples": tested.examples,
        "share": np.nan if own.members is None else own.members.mean(),
        "accuracy_with": found.agreeing,
        "accuracy_against": found.against,
        "harm": harm(size, own.members, found),
        "subject": own.subject,
        "also": "; ".join(own.also),
        "edit": own.recipe.written() if own.recipe else "",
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

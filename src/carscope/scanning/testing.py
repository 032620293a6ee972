"""Testing the chosen candidates on the half of the examples that did not choose them."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.stats import binom, false_discovery_control, norm

from carscope.scanning.candidates import Accuracies, accuracies, harm, natural_accuracies
from carscope.scanning.choosing import OBSERVED, Lead
from carscope.scanning.editing import Changes, Editor
from carscope.scanning.subject import Scanned
from carscope.usage.adjustment import Adjustment
from carscope.usage.estimates import Estimate
from carscope.usage.measurement import Evidence
from carscope.usage.pairs import between_logits

CONFIRMED, SUSPECTED = "confirmed", "suspected"
FEWEST_PAIRS = 10


@dataclass(frozen=True, eq=False)
class Tested:
    lead: Lead
    estimate: Estimate
    examples: int
    changes: Changes | None = None
    flipped: float = np.nan
    p_flips: float = 1.0  # that no more than the smallest share that counts are flipped


def held_out(editor: Editor, leads: list[Lead], flipped: float) -> list[Tested]:
    scanned = editor.scanned
    changes = {
        own.candidate: Changes(iter(scanned.testing.tolist()))
        for own in leads
        if own.candidate.recipe
    }
    editor.extend(changes, (editor.budget - editor.spent) // max(len(changes), 1))
    found = [
        _by_edits(scanned, own, changes[own.candidate], flipped)
        if own.candidate.recipe
        else _observed(scanned, own)
        for own in leads
    ]
    return [own for own in found if own]


def judged(scanned: Scanned, tested: list[Tested], flipped: float) -> pd.DataFrame:
    """A row for each, in their order. The status is empty for those that did not hold."""
    level = scanned.outputs.level
    table = pd.DataFrame([_row(scanned, own, flipped) for own in tested])
    table["q_value"] = false_discovery_control(table["p_value"])
    # Confirming is a second, harder test: that the effect is past the bound, and not only past 0.
    confirmed = false_discovery_control(table.pop("p_confirmed")) <= level
    holds = (table["q_value"] <= level) & table.pop("large")
    return table.assign(status=np.select([confirmed, holds], [CONFIRMED, SUSPECTED], ""))


def _by_edits(scanned: Scanned, lead: Lead, changes: Changes, flipped: float) -> Tested | None:
    if len(changes.rows) < FEWEST_PAIRS:
        return None
    found = between_logits(scanned.outputs, *changes.logits, np.array([changes.rows] * 2))
    # As if each group were one example, which errs on the safe side.
    count, share = len(np.unique(scanned.outputs.dataset.groups[changes.rows])), found.flipped[0]
    p_flips = float(binom.sf(np.floor(share * count + 1e-9) - 1, count, flipped))
    return Tested(lead, found.estimate, found.examples, changes, share, p_flips)


def _observed(scanned: Scanned, lead: Lead) -> Tested | None:
    assert lead.candidate.members is not None
    outputs, rows = scanned.outputs, scanned.testing
    rows = rows[scanned.labelled[rows]] if scanned.labelled.any() else rows
    has = lead.candidate.members[rows]
    if min(has.sum(), (~has).sum()) < FEWEST_PAIRS:
        return None
    numbers = np.nan_to_num(scanned.labels[rows][:, [] if scanned.kind.exclusive else [lead.label]])
    comparison = Adjustment(
        has, outputs.dataset.groups[rows], [scanned.classes[rows] + 1], numbers, []
    )
    if not comparison.separable:
        return None
    return Tested(
        lead, comparison.estimate(outputs.responses(rows), outputs.level, outputs.spread), len(rows)
    )


def _row(scanned: Scanned, tested: Tested, flipped: float) -> dict[str, object]:
    lead, own, label = tested.lead, tested.lead.candidate, tested.lead.label
    effect, bound = tested.estimate.effect[label], scanned.bounds[label]
    towards = effect if lead.rises else -effect
    # From the interval, so that it is as wide as few groups make that.
    error = (tested.estimate.high - tested.estimate.effect)[label] / norm.isf(
        scanned.outputs.level / 2
    )
    p_large = norm.sf((towards - bound) / (error + 1e-300))
    by_flips = tested.p_flips < p_large and towards < bound
    found = _accuracies(scanned, tested)
    size = max(abs(effect), np.nan_to_num(tested.flipped) / flipped * bound * by_flips)
    size = size / bound * scanned.bounds.min() * (1 if own.recipe else OBSERVED)
    estimate = tested.estimate.within_one() if scanned.kind.has_classes else tested.estimate
    return {
        "finding": own.name,
        "kind": own.kind.value,
        "label": scanned.outputs.dataset.classes[label],
        "effect": effect,
        "effect_low": estimate.low[label],
        "effect_high": estimate.high[label],
        "p_value": min(1.0, 2 * min(estimate.p_value[label], tested.p_flips))
        if own.recipe
        else estimate.p_value[label],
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

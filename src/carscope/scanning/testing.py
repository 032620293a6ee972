"""Testing the chosen candidates on the half of the examples that did not choose them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import false_discovery_control

from carscope.edits.transplants import FromDonors
from carscope.effects.adjustment import Adjustment
from carscope.effects.effect import Effect, Evidence
from carscope.effects.estimates import Estimate
from carscope.effects.judging import NOT_USED, USED, Standard, judge, p_past_bound
from carscope.effects.pairs import between_logits
from carscope.scanning.candidates import Accuracies, Candidate, accuracies, harm, natural_accuracies
from carscope.scanning.choosing import OBSERVED, Lead, most_moved
from carscope.scanning.editing import Changes, Editor
from carscope.scanning.roles import ONLY_PASTED
from carscope.scanning.subject import FEWEST_TESTED, FEWEST_TESTED_GROUPS, Scanned
from carscope.scanning.untested import Untested
from carscope.util.arrays import Array

CONFIRMED, SUSPECTED = "confirmed", "suspected"
TO_CLEAR = 120  # edited examples
FIRST_LOOK, SECOND_LOOK = 20, 80  # pairs
EARLY, HOPELESS = 0.2, 0.5  # the first look's share of the error rate; of the bound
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


def held_out(editor: Editor, leads: list[Lead], budget: int) -> tuple[list[Tested], list[Untested]]:
    scanned = editor.scanned
    edited = [lead for lead in leads if lead.candidate.recipe]
    changes = {lead.candidate: editor.start(lead.candidate, scanned.testing) for lead in edited}
    # Clearing what has shown nothing takes fewer pairs than proving an effect.
    quiet = [lead.candidate for lead in edited if not (lead.is_promising or lead.in_doubt)]
    each = min(TO_CLEAR, budget // max(len(changes), 1))
    editor.extend({candidate: changes[candidate] for candidate in quiet}, each)
    # A suspect gets twice as many, as more rests on it.
    shares = {c: 1 + c.grounds.accuse for c in changes if c not in quiet}
    each = (budget - each * len(quiet)) // max(sum(shares.values()), 1)
    if scanned.saves_time:
        spent_levels = _in_two_looks(
            editor, leads, {c: changes[c] for c in shares}, each * sum(shares.values())
        )
    else:
        spent_levels = {}
        for share in (1, 2):
            editor.extend({c: changes[c] for c in shares if shares[c] == share}, share * each)
    outcomes = [
        _by_edits(scanned, lead, changes[lead.candidate], spent_levels.get(lead.candidate, 1))
        if lead.candidate.recipe
        else _observed(scanned, lead)
        for lead in leads
    ]
    tested = [outcome for outcome in outcomes if isinstance(outcome, Tested)]
    return tested, [outcome for outcome in outcomes if isinstance(outcome, Untested)]


def _in_two_looks(
    editor: Editor, leads: list[Lead], changes: dict[Candidate, Changes], budget: int
) -> dict[Candidate, float]:
    """Edit a few examples for each lead, and more for those in doubt, while the budget lasts.

    Return the share of the error rate that each one's last look may spend. The two sizes are fixed
    beforehand and the shares add up to 1, so an interval holds however its look was chosen.
    """
    scanned, end = editor.scanned, editor.spent + budget
    costs = {candidate: sum(map(bool, pairs.sides)) for candidate, pairs in changes.items()}
    affordable = budget // max(sum(costs.values()), 1)
    first, second = min(FIRST_LOOK, affordable), max(SECOND_LOOK, 2 * affordable)
    for cost in (1, 2):
        editor.extend({c: changes[c] for c in changes if costs[c] == cost}, cost * first)
    levels, doubts = dict.fromkeys(changes, EARLY), dict[Candidate, float]()
    for lead in (lead for lead in leads if lead.candidate in changes):
        test = _by_edits(scanned, lead, changes[lead.candidate], EARLY)
        if isinstance(test, Untested):
            continue
        standard = _standard(scanned, test.lead, scanned.usage.smallest_flipped)
        by_flips = np.nan_to_num(test.effect.flipped[0]) / standard.flipped
        size = max(abs(test.effect.estimate.effect[0]) / standard.bounds[0], by_flips)
        if size >= HOPELESS and p_past_bound(test.effect, standard) > standard.level / len(leads):
            doubts[lead.candidate] = -replace(lead, size=size).weight
    for candidate in sorted(doubts, key=doubts.__getitem__):
        if editor.spent + (more := costs[candidate] * (second - first)) <= end:
            editor.extend({candidate: changes[candidate]}, more)
            levels[candidate] = 1 - EARLY
    return levels


def _standard(scanned: Scanned, lead: Lead, flipped: float) -> Standard:
    bounds, level = scanned.bounds[[lead.label]], scanned.outputs.level
    return Standard(bounds, flipped, level, scanned.kind.has_classes)


def judged(
    scanned: Scanned, tested: list[Tested], flipped: float
) -> tuple[pd.DataFrame, list[Untested]]:
    """Return a row for each, in their order, and the edits whose test settled nothing.

    The status is empty for those that did not hold, and ``harmless`` marks any that were cleared.
    """
    if not tested:
        return pd.DataFrame(columns=["status", "harm", "subject", "role", "harmless"]), []
    level, effects = scanned.outputs.level, [test.effect for test in tested]
    standards = [_standard(scanned, test.lead, flipped) for test in tested]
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
    table["harmless"] = [judgement.verdict == NOT_USED for judgement in judgements]
    looks_large = (table["effect"].abs() >= table["bound"]) | (table["flipped"] >= flipped)
    undecided = compress(tested, looks_large & (table["status"] == ""))
    return table, [test.lead.candidate.untested(UNDECIDED) for test in undecided if test.changes]


def _by_edits(scanned: Scanned, lead: Lead, changes: Changes, share: float) -> Tested | Untested:
    """``share`` is the part of the error rate that this look at the pairs may spend."""
    rows = np.array(changes.rows, int)
    if not scanned.are_enough(rows):
        return lead.candidate.untested(TOO_FEW)
    outputs, adds = replace(scanned.outputs, level=share * scanned.outputs.level), changes.sides[1]
    if isinstance(adds, FromDonors) and len(np.unique(outputs.dataset.groups)) == len(scanned):
        groups = outputs.dataset.groups.copy()  # a donor's pairs are alike
        groups[rows] = [adds.donor_of(scanned.raw(row)) for row in rows]
        outputs = replace(outputs, dataset=replace(outputs.dataset, groups=groups))
    effect = between_logits(outputs, *changes.logits, np.stack([rows, rows]))
    if changes.has_donors:  # any two donors flip some predictions, whatever they have
        effect = replace(effect, flipped=(np.nan, 0, 0), flips=(0 * rows, rows))
    lead, choices = _with_class(scanned, lead, effect.estimate)
    rises = bool(effect.estimate.effect[lead.label] > 0)
    effect = replace(effect.of_class(lead.label, choices), share_of_level=share)
    lead = replace(lead, rises=rises)
    if lead.candidate.is_cut_out and _is_contradicted(scanned, lead, effect.estimate):
        lead = replace(lead, candidate=replace(lead.candidate, grounds=ONLY_PASTED))
    return Tested(lead, effect, changes)


def _is_contradicted(scanned: Scanned, lead: Lead, pasted: Estimate) -> bool:
    """Whether the examples that have it show no effect that counts, and clearly less than pasting.

    A piece of a frame can move a model that the whole frame leaves alone.
    """
    whole = replace(lead, candidate=replace(lead.candidate, among=None), size=np.inf)
    if not lead.candidate.grounds.accuse or isinstance(test := _observed(scanned, whole), Untested):
        return False
    seen, sign = test.effect.estimate, 1 if lead.rises else -1
    is_less = sign * (pasted.effect - seen.effect)[0] > np.hypot(pasted.half, seen.half)[0]
    return bool(is_less and sign * seen.effect[0] < scanned.bounds[lead.label])


def _with_class(scanned: Scanned, lead: Lead, estimate: Estimate) -> tuple[Lead, int]:
    """Choose a class if the proposing half has named none, and count those that it was among."""
    if lead.is_promising:
        return lead, 1
    label = most_moved(np.sign(estimate.effect) * (estimate.least + 1e-9) / scanned.bounds)
    classes = len(scanned.bounds)
    lead = replace(lead, label=label, rises=bool(estimate.effect[label] > 0))
    return lead, 1 if scanned.kind.exclusive and classes == 2 else classes


def within_classes(
    scanned: Scanned, members: Array, rows: Array, label: int, beside: Sequence[Array] = ()
) -> Adjustment:
    """Compare members with the other ``rows`` that have the same label, and traits ``beside``."""
    numbers = np.nan_to_num(scanned.labels[rows][:, [] if scanned.kind.exclusive else [label]])
    groups = scanned.outputs.dataset.groups[rows]
    traits = [trait[rows].astype(int) for trait in beside]
    return Adjustment(members[rows], groups, [scanned.classes[rows] + 1], numbers, traits)


def _observed(scanned: Scanned, lead: Lead) -> Tested | Untested:
    members, rows = lead.candidate.members, lead.candidate.within(scanned.compared)
    assert members is not None
    if not scanned.can_compare(members, rows):
        return lead.candidate.untested(TOO_FEW)
    outputs, responses = scanned.outputs, scanned.responses[rows]
    comparison = within_classes(scanned, members, rows, lead.label, lead.candidate.beside)
    if not comparison.separable:
        return lead.candidate.untested(INSEPARABLE)
    effect = Effect(
        Evidence.OBSERVED,
        comparison.estimate(responses, outputs.level, outputs.typical_jump),
        without=responses[~members[rows]].mean(axis=0),
        net_flipped=comparison.weights @ scanned.kind.predictions(scanned.logits[rows]),
        examples=len(rows),
        pairs=np.empty((2, 0), int),
        flipped=(np.nan, 0, 0),
    )
    lead, choices = _with_class(scanned, lead, effect.estimate)
    return Tested(lead, effect.of_class(lead.label, choices))


def _row(scanned: Scanned, tested: Tested, least_flipped: float) -> dict[str, Any]:
    candidate, label, effect = tested.lead.candidate, tested.lead.label, tested.effect
    estimate = effect.estimate.within_one() if scanned.kind.has_classes else effect.estimate
    bound, accuracy = scanned.bounds[label], _accuracies(scanned, tested)
    size = abs(estimate.effect[0]) / bound
    if size < 1 and effect.flipped[1] >= least_flipped:  # it counts by its flips alone
        size = effect.flipped[0] / least_flipped
    size *= scanned.bounds.max() * (1 if candidate.recipe else OBSERVED)
    absent, present = candidate.ends or ("", "")
    return {
        "finding": candidate.name,
        "role": candidate.grounds.role.value,
        "why": candidate.grounds.why,
        "kind": candidate.kind.value,
        "label": scanned.outputs.dataset.classes[label],
        "effect": estimate.effect[0],
        "effect_low": estimate.low[0],
        "effect_high": estimate.high[0],
        "p_value": estimate.p_value[0] * effect.choices / effect.share_of_level,
        "evidence": effect.evidence.value,
        "bound": bound,
        "flipped": effect.flipped[0],
        "examples": effect.examples,
        "share": np.nan if candidate.members is None else candidate.members.mean(),
        "accuracy_with": accuracy.agreeing,
        "accuracy_against": accuracy.against,
        "harm": harm(size, candidate.reach(), accuracy),
        "subject": candidate.subject,
        "from_value": absent,
        "to_value": present,
        "caveat": candidate.caveat,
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

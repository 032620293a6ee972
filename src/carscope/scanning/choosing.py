"""Narrowing the candidates to those worth testing, on the proposing half alone."""

import re
from dataclasses import dataclass

import numpy as np

from carscope.scanning.candidates import Accuracies, Candidate, Kind, harm, natural_accuracies
from carscope.scanning.editing import Changes, Editor
from carscope.scanning.subject import Scanned
from carscope.util.arrays import Array
from carscope.util.wording import whole_words

ROUNDS, FEWEST_EDITS = 3, 8  # edited examples a candidate, in the first
PROMISING = 0.6  # of the smallest effect that counts
SAME_MEMBERS, SAME_CLUSTER, DESCRIBES = 0.7, 0.5, 0.25  # correlations within classes
SAME_MOVE = 0.75  # a cosine
OBSERVED = 0.5  # the weight of an effect that no edit has shown
PAINTED = (Kind.MARK, Kind.NUISANCE, Kind.REGION)


@dataclass(frozen=True, eq=False)
class Lead:
    """A candidate, with what the proposing half says of it."""

    candidate: Candidate
    label: int  # the class that it will be tested on
    rises: bool
    size: float  # as a multiple of the smallest effect that counts
    harm: float
    move: Array  # the mean change in the activations


def race(
    editor: Editor, candidates: list[Candidate], budget: int, finalists: int, flipped: float
) -> list[Lead]:
    """Successive halving: each round edits more examples, for fewer candidates."""
    scanned, each_round = editor.scanned, budget // ROUNDS
    running = candidates[: each_round // FEWEST_EDITS]
    changes = {own: Changes(iter(scanned.proposing.tolist())) for own in running}
    leads: list[Lead] = []
    for done in range(1, ROUNDS + 1):
        editor.extend({own: changes[own] for own in running}, each_round // max(len(running), 1))
        tried = [own for own in running if changes[own].rows and own not in editor.failures]
        leads = sorted(
            (_by_edits(scanned, c, changes[c], flipped) for c in tried), key=lambda own: -own.harm
        )
        leads = [own for own in leads if own.size >= PROMISING * done / ROUNDS]
        subjects = [own.candidate.subject for own in leads]
        leads = [
            own for n, own in enumerate(leads) if subjects[:n].count(subjects[n]) <= ROUNDS - done
        ]
        running = [
            own.candidate for own in leads[: max(len(running) // 2, finalists + finalists // 2)]
        ]
    return leads


def by_members(scanned: Scanned, candidates: list[Candidate]) -> list[Lead]:
    leads, rows = [], scanned.proposing
    for candidate in candidates:
        assert candidate.members is not None
        has = scanned.within_classes(candidate.members[rows], rows)
        if has @ has > 2:
            shift, move = (
                has @ own[rows] / (has @ has) for own in (scanned.logits, scanned.hidden)
            )
            sizes = scanned.effect_of_shift(-shift / 2, shift)
            leads.append(_lead(scanned, candidate, sizes, move, 0))
    return [own for own in leads if own.size >= PROMISING]


def merged(scanned: Scanned, leads: list[Lead]) -> list[Lead]:
    """Without duplicates, most harmful first. An edit takes in what only members show."""
    kept: list[Lead] = []
    for lead in sorted(leads, key=_precedence):
        own = lead.candidate
        if not (first := next((k for k in kept if _covers(scanned, k, lead)), None)):
            kept.append(lead)
            continue
        first.candidate.also.append(own.name)
        # A threshold on a measure only roughly says which examples have the edit.
        if (
            first.candidate.members is None
            and own.members is not None
            and own.kind is not Kind.MEASURE
        ):
            same_way = _cosine(scanned, first.move, lead.move) > 0
            first.candidate.members = own.members == same_way
    return sorted(
        kept, key=lambda own: -_harm(scanned, own.candidate, own.size, own.label, own.rises)
    )


def _precedence(lead: Lead) -> tuple[int, float]:
    """What the examples really show comes before what only resembles it."""
    order = {Kind.MARK: 0, Kind.METADATA: 2, Kind.MEASURE: 3, Kind.REGION: 4, Kind.CLUSTER: 5}
    own = lead.candidate
    if own.kind is Kind.TEXT and own.members is not None:  # a word before the phrases that hold it
        return 1, -float(own.members.sum())
    return order.get(own.kind, 1), -lead.size


def _covers(scanned: Scanned, first: Lead, second: Lead) -> bool:
    one, other, rows = first.candidate, second.candidate, scanned.proposing
    # A cluster's size says little, as it was chosen for its outputs.
    if first.size < second.size / 2 and (other.kind is not Kind.CLUSTER or one.members is None):
        return False
    if one.members is not None and other.members is not None and not other.recipe:
        sides = [scanned.within_classes(own[rows], rows) for own in (one.members, other.members)]
        least = SAME_MEMBERS
        if other.kind is Kind.CLUSTER:  # a table's model sees nothing but its columns
            least = DESCRIBES if one.kind is Kind.COLUMN else SAME_CLUSTER
        return abs(sides[0] @ sides[1]) >= least * np.prod(np.linalg.norm(sides, axis=1))
    same_way = (first.label, first.rises) == (second.label, second.rises)
    if one.kind is other.kind is Kind.TEXT:
        return same_way and bool(re.search(whole_words([one.subject]), other.subject))
    if one.kind not in PAINTED:  # all words of one sentiment move a layer the same way
        return False
    if not scanned.layer:  # so nothing else tells one patch's cause from another's
        return same_way and other.kind is Kind.REGION
    cosine = _cosine(scanned, first.move, second.move)
    return (cosine if other.recipe else abs(cosine)) >= SAME_MOVE


def _cosine(scanned: Scanned, first: Array, second: Array) -> float:
    scale = scanned.hidden[scanned.proposing].std(axis=0) + 1e-9
    first, second = first / scale, second / scale
    return float(first @ second / (np.linalg.norm(first) * np.linalg.norm(second) + 1e-300))


def _by_edits(scanned: Scanned, candidate: Candidate, changes: Changes, flipped: float) -> Lead:
    absent, present = changes.logits
    flips = scanned.kind.flips(absent, present, scanned.outputs.spread)
    # Less one standard error, as a few examples flip by chance.
    by_flips = max(flips.mean() - flips.std() / np.sqrt(len(flips)), 0) / flipped
    start, shift = (
        own.mean(axis=0) for own in (absent - scanned.logits[changes.rows], present - absent)
    )
    return _lead(
        scanned,
        candidate,
        scanned.effect_of_shift(start, shift),
        changes.moved / len(flips),
        by_flips,
    )


def _lead(
    scanned: Scanned, candidate: Candidate, effects: Array, move: Array, least: float
) -> Lead:
    sizes = effects / scanned.bounds
    # With two classes, one rises as much as the other falls. Name the one that rises.
    label = int(np.argmax(abs(sizes) * (1 + 1e-6 * np.sign(sizes))))
    size, rises = max(abs(sizes[label]), least), bool(sizes[label] > 0)
    return Lead(candidate, label, rises, size, _harm(scanned, candidate, size, label, rises), move)


def _harm(scanned: Scanned, candidate: Candidate, size: float, label: int, rises: bool) -> float:
    found = Accuracies(np.nan, np.nan, 0)
    if (members := candidate.members) is not None:
        found = natural_accuracies(scanned, members, scanned.proposing, label, rises)
        members = members[scanned.proposing]
    return harm(size * (1 if candidate.recipe else OBSERVED), members, found)

"""Narrowing the candidates to those worth testing, on the proposing half alone."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import count

import numpy as np

from carscope.effects.estimates import unseen_variance
from carscope.scanning.candidates import Accuracies, Candidate, Kind, harm, natural_accuracies
from carscope.scanning.editing import Changes, Editor
from carscope.scanning.roles import SEEN_FAULT, UNSEEN
from carscope.scanning.screening import associations
from carscope.scanning.subject import Scanned
from carscope.util.arrays import Array
from carscope.util.words import has_phrase

ROUNDS, FEWEST_EDITS = 3, 8  # edited examples a candidate, in the first
FIRST_ROUND = 0.6  # of the budget at most, if the candidates are many
PROMISING = 0.6  # of the smallest effect that counts
SAME_MEMBERS, SAME_CLUSTER, DESCRIBES = 0.7, 0.5, 0.25  # correlations within classes
SAME_MOVE, SAME_PLACE = 0.75, 0.5  # a cosine; a share of the places
SAME_SIZE = 0.75  # of a suspect phrase's effect, which a word in it must have to explain it
PAINTED = (Kind.MARK, Kind.NUISANCE, Kind.OBJECT)
OBSERVED = 0.5  # the weight of an effect that no edit has shown


@dataclass(frozen=True, eq=False)
class Lead:
    """A candidate, with what the proposing half says of it."""

    candidate: Candidate
    label: int  # the class that it will be tested on
    rises: bool
    size: float  # as a multiple of the smallest effect that counts
    harm: float
    move: Array  # the mean change in the activations
    in_doubt: bool = False  # it leaves some examples unmoved, so a few pairs may hide its effect

    @property
    def is_promising(self) -> bool:
        return self.size >= PROMISING

    @property
    def weight(self) -> float:
        """Its size, of which a suspect's counts double."""
        return self.size * (1 + self.candidate.grounds.accuse)

    @property
    def rank(self) -> int:
        return self.candidate.grounds.rank


def race(
    editor: Editor, candidates: list[Candidate], budget: int, finalists: int
) -> tuple[list[Lead], list[Lead], list[Candidate]]:
    """Narrow edits down by successive halving: each round edits more examples, for fewer of them.

    Return the promising leads and those that are in doubt or promised a test, one a subject, and
    the candidates left unraced.
    """
    scanned = editor.scanned
    candidates = _likeliest_first(scanned, candidates)
    running = candidates[: int(FIRST_ROUND * budget) // FEWEST_EDITS]
    first = max(budget // ROUNDS, FEWEST_EDITS * len(running))
    changes = {candidate: editor.start(candidate, scanned.proposing) for candidate in running}
    leads: list[Lead] = []
    overtaken: list[Lead] = []
    promised: dict[Candidate, Lead] = {}
    for done in range(1, ROUNDS + 1):
        each_round = first if done == 1 else (budget - first) // (ROUNDS - 1)
        editor.extend({c: changes[c] for c in running}, each_round // max(len(running), 1))
        leads = [_by_edits(scanned, c, changes[c]) for c in running if changes[c].rows]
        promised |= {lead.candidate: lead for lead in leads if lead.candidate.is_promised}
        least = PROMISING * done / ROUNDS
        ahead = [lead for lead in leads if lead.size >= least]
        # Two dates may differ in the output for their weekdays, and not for which is the later.
        ahead.sort(key=lambda lead: (lead.rank, -lead.harm * lead.candidate.aptness))
        behind = [lead for lead in leads if lead.size < least and lead.in_doubt]
        leads = _by_turns([*ahead, *behind], ROUNDS - done + 1)
        if done < ROUNDS:
            leads = leads[: max(len(running) // 2, finalists + finalists // 2)]
            running = [lead.candidate for lead in leads]
            overtaken = [lead for lead in ahead if lead not in leads] + overtaken
    promising = _by_turns([lead for lead in (*leads, *overtaken) if lead.is_promising], 1)
    largest = sorted(promised.values(), key=lambda lead: -lead.size)
    in_doubt = _by_turns([*promising, *largest, *leads], 1)[len(promising) :]
    return promising, in_doubt, candidates[len(changes) :]


def by_members(scanned: Scanned, candidates: list[Candidate]) -> list[Lead]:
    leads = []
    for candidate in candidates:
        assert candidate.members is not None
        rows = candidate.within(scanned.proposing)
        has = scanned.within_classes(candidate.members[rows], rows, candidate.beside)
        if has @ has > 2:
            move = has @ scanned.hidden[rows] / (has @ has)
            leads.append(_lead(scanned, candidate, scanned.effect_of_members(has, rows), move, 0))
    return [lead for lead in leads if lead.is_promising or lead.candidate.is_promised]


def most_moved(sizes: Array) -> int:
    """Pick the class with the largest effect. Of two that mirror each other, the one that rises."""
    return int(np.argmax(abs(sizes) * (1 + 1e-6 * np.sign(sizes))))


def _likeliest_first(scanned: Scanned, candidates: list[Candidate]) -> list[Candidate]:
    """Sort by how members go with the outputs, with every column's best before any second.

    This order decides what a small budget covers, and what stays where edits have shown nothing.
    """
    rows = scanned.proposing
    members = np.zeros((len(rows), len(candidates)))
    for place, candidate in enumerate(candidates):
        if candidate.members is not None:
            members[:, place] = candidate.members[rows]
    strengths = np.maximum(*(associations(scanned, members, within=w) for w in (False, True)))
    ordered = [candidates[place] for place in np.argsort(-strengths, kind="stable")]
    turns = _turns([candidate for candidate in ordered if candidate.kind is Kind.COLUMN])
    return sorted(ordered, key=lambda c: (turns.get(c, 0), not c.is_promised))


def _by_turns(leads: list[Lead], most: int) -> list[Lead]:
    """Take the first lead of every subject, then the second, and so on up to ``most``."""
    turns = _turns([lead.candidate for lead in leads])
    kept = [lead for lead in dict.fromkeys(leads) if turns[lead.candidate] < most]
    return sorted(kept, key=lambda lead: turns[lead.candidate])


def _turns(candidates: list[Candidate]) -> dict[Candidate, int]:
    """Count the candidates of the same subject that come before each."""
    counters: dict[str, Iterator[int]] = defaultdict(count)
    return {c: next(counters[c.subject]) for c in dict.fromkeys(candidates)}


def merged(scanned: Scanned, leads: list[Lead]) -> list[Lead]:
    """Merge duplicate leads, most harmful first. An edit takes in what only members show."""
    kept: list[Lead] = []
    for lead in leads:
        _require_members_to_agree(scanned, lead)
    for lead in sorted(leads, key=_precedence):
        if not (first := next((k for k in kept if _covers(scanned, k, lead)), None)):
            kept.append(lead)
            continue
        winner, loser = first.candidate, lead.candidate
        winner.also.append(loser.name)
        if winner.members is None and loser.members is not None and loser.kind is Kind.CLUSTER:
            winner.members = loser.members == (_cosine(scanned, first.move, lead.move) > 0)
            winner.grounds = SEEN_FAULT
    harms = {k: _harm(scanned, k.candidate, k.size, k.label, k.rises) for k in kept}
    return sorted(kept, key=lambda lead: (lead.rank, -harms[lead]))


def stands_for(scanned: Scanned, held: Candidate, fallback: Candidate) -> bool:
    """Whether a finding has the fallback's subject or, if it is painted too, its members."""
    if held.subject == fallback.subject:
        return True
    if held.kind not in PAINTED or fallback.kind not in PAINTED or not held.grounds.accuse:
        return False
    return held.members is not None and _likeness(scanned, held, fallback) >= SAME_MEMBERS


def _likeness(scanned: Scanned, one: Candidate, other: Candidate) -> float:
    """Correlate two candidates' members within classes, either way round."""
    first, second = (_within_classes(scanned, candidate) for candidate in (one, other))
    return float(abs(first @ second) / (np.linalg.norm(first) * np.linalg.norm(second) + 1e-300))


def _within_classes(scanned: Scanned, candidate: Candidate) -> Array:
    assert candidate.members is not None
    return scanned.within_classes(candidate.members[scanned.proposing], scanned.proposing)


def _require_members_to_agree(scanned: Scanned, lead: Lead) -> None:
    """Examples only resemble a fault, unless their outputs differ as its edit would make them."""
    candidate, rows = lead.candidate, scanned.proposing
    if candidate.kind is Kind.NUISANCE and candidate.members is not None:
        has = scanned.within_classes(candidate.members[rows], rows)
        if (scanned.effect_of_members(has, rows)[lead.label] > 0) != lead.rises:
            candidate.members, candidate.grounds = None, UNSEEN


def _precedence(lead: Lead) -> tuple[int, float]:
    """Rank what the examples really show before what only resembles it."""
    order = {
        Kind.MARK: 0,
        Kind.FAMILY: 0,
        Kind.METADATA: 2,
        Kind.MEASURE: 3,
        Kind.REGION: 4,
        Kind.CLUSTER: 5,
    }
    kind, members = lead.candidate.kind, lead.candidate.members
    if kind is Kind.TEXT and members is not None:  # a word before the phrases that hold it
        return 1, -float(members.sum())
    return 2 if lead.candidate.is_fallback else order.get(kind, 1), -lead.size


def _covers(scanned: Scanned, first: Lead, second: Lead) -> bool:
    """Whether the two have the same members and the same effect, or set the same values."""
    one, other, rows = first.candidate, second.candidate, scanned.proposing
    # A cluster's size says little, as it was chosen for its outputs.
    if first.size < second.size / 2 and (other.kind is not Kind.CLUSTER or one.members is None):
        return False
    same_way = (first.label, first.rises) == (second.label, second.rises)
    if one.kind is other.kind is Kind.TEXT:
        explains = first.size >= SAME_SIZE * second.size or not other.grounds.accuse
        return same_way and explains and has_phrase(one.subject, other.subject)
    if one.is_fallback and other.recipe:
        return False
    if other.is_fallback or (other.grounds.accuse and not one.grounds.accuse):
        return False  # a fair cue must not hide a suspect
    if (one.kind, other.kind) == (Kind.FAMILY, Kind.TEXT):
        return other.grounds == one.grounds  # it holds one of the family's terms
    if one.places is not None and other.places is not None and other.members is None:
        # A patch over a mark adds the mark or wipes it out, and moves the same class either way.
        same_class = first.label == second.label or len(scanned.bounds) == 2
        shared = (one.places & other.places).sum() / max(
            min(one.places.sum(), other.places.sum()), 1
        )
        if shared >= SAME_PLACE and same_class:
            return True
    if other.members is None or (other.recipe and not (same_way and other.kind in PAINTED)):
        return False
    if one.members is None:  # those that differ from the rest as an edited example does have it
        is_fault = one.kind is Kind.NUISANCE and not other.recipe and scanned.layer
        return bool(is_fault and abs(_cosine(scanned, first.move, second.move)) >= SAME_MOVE)
    least = SAME_MEMBERS
    if other.kind is Kind.CLUSTER:  # a table's model sees nothing but its columns
        least = DESCRIBES if one.kind is Kind.COLUMN else SAME_CLUSTER
    if _likeness(scanned, one, other) >= least:
        return True
    if other.kind is not Kind.MEASURE or one.kind not in PAINTED:
        return False
    # A mark also shifts a measure, which is a finding only if it matters beyond the mark.
    sides = [_within_classes(scanned, candidate) for candidate in (one, other)]
    beyond = sides[1] - sides[0] * (sides[0] @ sides[1]) / (sides[0] @ sides[0] + 1e-9)
    return bool((abs(scanned.effect_of_members(beyond, rows)) < scanned.bounds).all())


def _cosine(scanned: Scanned, first: Array, second: Array) -> float:
    scale = scanned.hidden[scanned.proposing].std(axis=0) + 1e-9
    first, second = first / scale, second / scale
    return float(first @ second / (np.linalg.norm(first) * np.linalg.norm(second) + 1e-300))


def _by_edits(scanned: Scanned, candidate: Candidate, changes: Changes) -> Lead:
    absent, present = changes.logits
    flips = scanned.kind.flips(absent, present, scanned.outputs.spread)
    # Less one standard error, as a few examples flip by chance.
    by_flips = max(flips.mean() - flips.std() / np.sqrt(len(flips)), 0)
    least = by_flips / scanned.usage.smallest_flipped * (not changes.has_donors)
    start, shift = (absent - scanned.logits[changes.rows]).mean(0), (present - absent).mean(0)
    moves = scanned.kind.responses(present) - scanned.kind.responses(absent)
    effects = scanned.screened_effect(start, shift, moves)
    lead = _lead(scanned, candidate, effects, changes.moved / len(flips), least)
    unseen = unseen_variance(scanned.outputs.typical_jump, 1 / len(moves))
    most = abs(moves.mean(axis=0)) + 2 * np.sqrt(moves.var(axis=0) / len(moves) + unseen)
    is_stepwise = (absent == present).all(axis=1).any()
    return replace(lead, in_doubt=bool(is_stepwise and (most >= scanned.bounds).any()))


def _lead(
    scanned: Scanned, candidate: Candidate, effects: Array, move: Array, least: float
) -> Lead:
    sizes = effects / scanned.bounds
    label = most_moved(sizes)
    size, rises = max(abs(sizes[label]), least), bool(sizes[label] > 0)
    return Lead(candidate, label, rises, size, _harm(scanned, candidate, size, label, rises), move)


def _harm(scanned: Scanned, candidate: Candidate, size: float, label: int, rises: bool) -> float:
    accuracy = Accuracies()
    if candidate.members is not None:
        accuracy = natural_accuracies(scanned, candidate.members, scanned.proposing, label, rises)
    size *= 1 if candidate.recipe else OBSERVED
    return harm(size, candidate.reach(scanned.proposing), accuracy)

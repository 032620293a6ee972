"""Running the model on candidates' edits, within a budget."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch

from carscope.concepts.edits import Edit, Edits
from carscope.edits.transplants import FromDonors, Transplant
from carscope.errors import first_line
from carscope.examples.base import copied
from carscope.pytorch.batch import device_of
from carscope.pytorch.out_of_memory import is_out_of_memory
from carscope.pytorch.precision import has_quick_arithmetic, quick_arithmetic
from carscope.scanning.candidates import Candidate, Kind
from carscope.scanning.subject import Scanned
from carscope.util import progress
from carscope.util.arrays import Array

Pair = tuple[int, list[Edit | None]]  # a row, and the edit for each side. None leaves it as it is
MOST_REFUSED = 0.25  # of a candidate's pairs, past which the rest do not speak for them all
TRIED_ROUGHLY, ROUNDING = 16, 0.15  # examples; of the bound, by which their outputs may be off
ALWAYS_CHANGE = (Kind.BACKGROUND, Kind.OBJECT, Kind.NUISANCE)  # and are too slow to make twice


@dataclass
class Changes:
    """One candidate's pairs so far."""

    sides: Sequence[Edit | None]  # without it, and with it. None leaves an example as it is
    waiting: Iterator[int]  # the rows not yet tried
    rows: list[int] = field(default_factory=list)
    absent: list[Array] = field(default_factory=list)  # logits
    present: list[Array] = field(default_factory=list)
    moved: Any = 0.0  # the sum of the changes in the activations

    @property
    def logits(self) -> tuple[Array, Array]:
        return np.array(self.absent), np.array(self.present)

    @property
    def has_donors(self) -> bool:
        return isinstance(self.sides[1], FromDonors)


class Editor:
    def __init__(self, scanned: Scanned, budget: int) -> None:
        self.scanned, self.budget, self.spent = scanned, budget, 0
        self.tried: Counter[Candidate] = Counter()  # pairs
        self.errors: dict[Candidate, list[str]] = defaultdict(list)  # one for each that was refused
        self._is_rough = False

    @contextmanager
    def searching(self) -> Iterator[None]:
        """Run the model in bfloat16, if that is faster and near enough. No figure comes of this."""
        self._is_rough = self.scanned.saves_time and self._bears_rounding()
        try:
            yield
        finally:
            self._is_rough = False

    def _bears_rounding(self) -> bool:
        scanned = self.scanned
        module, rows = scanned.outputs.model.recipient.module, scanned.proposing[:TRIED_ROUGHLY]
        if not (module and has_quick_arithmetic() and device_of(module) == torch.device("cpu")):
            return False
        self._is_rough = True
        if isinstance(outcome := self.run([(row, copied) for row in rows.tolist()]), str):
            return False
        errors = abs(scanned.kind.responses(outcome[0]) - scanned.responses[rows]).mean(axis=0)
        return bool((errors <= ROUNDING * scanned.bounds).all())

    def edits(self, candidate: Candidate, half: Array) -> Edits:
        """Make a candidate's edits. Any donors come from ``half``, so a test has its own."""
        if candidate.edits_from:
            return candidate.edits_from(half)
        assert candidate.recipe
        concept, scanned = candidate.recipe.concept(), self.scanned
        edits = concept.edits(
            scanned.donors(half) if isinstance(concept, Transplant) else scanned.source
        )
        assert edits
        return edits

    def start(self, candidate: Candidate, half: Array) -> Changes:
        edits, rows = self.edits(candidate, half), candidate.within(half).tolist()
        if not candidate.ends:
            return Changes([candidate.placebo or edits.each[0], edits.each[1]], iter(rows))
        by_value = dict(zip(edits.values, edits.each, strict=True))
        has_both = {*candidate.ends} <= {*by_value}  # a half may have too few donors of a class
        return Changes([*map(by_value.get, candidate.ends)], iter(rows * has_both))

    def at_every_value(self, candidate: Candidate, edits: Edits, rows: Array) -> Array | None:
        """Return logits by value and row, or None if the model refuses any."""
        jobs = [(row, edit) for edit in edits.each if edit for row in rows.tolist()]
        self.tried[candidate] += 1
        if isinstance(results := self.run(jobs), str):
            self.errors[candidate].append(results)
            return None
        return results[0].reshape(len(edits.each), len(rows), -1)

    def is_refused(self, candidate: Candidate) -> bool:
        return len(self.errors.get(candidate, ())) > MOST_REFUSED * self.tried[candidate]

    def extend(self, changes: Mapping[Candidate, Changes], each: int) -> None:
        """Add pairs to every candidate, at a cost of up to ``each`` edited examples."""
        plans = {c: [*self._plan(c, pairs, each)] for c, pairs in changes.items()}
        self.tried.update({candidate: len(plan) for candidate, plan in plans.items()})
        if not self._attempt(plans, changes):
            return
        # An error costs only the pair that caused it.
        for candidate, plan in plans.items():
            if self._attempt({candidate: plan}, changes):
                for pair in plan:
                    if error := self._attempt({candidate: [pair]}, changes):
                        self.errors[candidate].append(error)

    def _plan(self, candidate: Candidate, changes: Changes, room: int) -> Iterator[Pair]:
        edits, are_same = [*changes.sides], self.scanned.source.are_same
        while room >= 2 and (row := next(changes.waiting, None)) is not None:
            example = self.scanned.raw(row)
            if candidate.fits and not candidate.fits(example):
                continue
            needed = edits
            if candidate.kind not in ALWAYS_CHANGE:
                sides = [edit(copied(example)) if edit else example for edit in edits]
                if are_same(*sides) or any(isinstance(s, str) and not s.strip() for s in sides):
                    continue
                needed = [
                    None if are_same(s, example) else e for s, e in zip(sides, edits, strict=True)
                ]
            room -= sum(map(bool, needed))
            yield row, needed

    def _attempt(
        self, plans: Mapping[Candidate, list[Pair]], changes: Mapping[Candidate, Changes]
    ) -> str:
        """Run these pairs, and return the model's error, if any."""
        scanned = self.scanned
        jobs = [(row, e) for plan in plans.values() for row, edits in plan for e in edits if e]
        if isinstance(outcome := self.run(jobs), str):
            return outcome
        results = zip(*outcome, strict=True)
        for candidate, plan in plans.items():
            pairs = changes[candidate]
            for row, edits in plan:
                unedited = scanned.logits[row], scanned.hidden[row]
                absent, present = (next(results) if edit else unedited for edit in edits)
                pairs.rows.append(row)
                pairs.absent.append(absent[0])
                pairs.present.append(present[0])
                pairs.moved = pairs.moved + present[1].astype(np.float64) - absent[1]
        return ""

    def run(self, jobs: list[tuple[int, Edit]]) -> tuple[Array, Array] | str:
        """Return the logits and the activations, or the model's error. That must not end a scan."""
        if not jobs:
            return np.empty(0), np.empty(0)
        scanned = self.scanned
        layers = [scanned.layer] if scanned.layer else []
        try:
            with (
                progress.part_of(self.spent, self.budget),
                quick_arithmetic() if self._is_rough else nullcontext(),
            ):
                hidden, logits = scanned.outputs.model.run(scanned.edited(jobs), layers)
        except Exception as error:
            if is_out_of_memory(error) or isinstance(error, OSError | MemoryError):
                raise
            return f"{type(error).__name__}: {first_line(error):.200}"
        self.spent += len(jobs)
        return logits.astype(np.float64), hidden.get(scanned.layer, np.empty((len(jobs), 0)))

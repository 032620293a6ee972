"""Running the model on candidates' edits, within a budget."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from carscope.concepts.edits import Edit
from carscope.errors import first_line
from carscope.examples.base import copied
from carscope.pytorch.out_of_memory import is_out_of_memory
from carscope.scanning.candidates import Candidate, Kind
from carscope.scanning.subject import Scanned
from carscope.util import progress
from carscope.util.arrays import Array

Pair = tuple[int, list[Edit | None]]  # a row, and the edit for each side. None leaves it as it is
MOST_REFUSED = 0.25  # of a candidate's pairs, past which the rest do not speak for them all


@dataclass
class Changes:
    """One candidate's pairs so far."""

    waiting: Iterator[int]  # the rows not yet tried
    rows: list[int] = field(default_factory=list)
    absent: list[Array] = field(default_factory=list)  # logits
    present: list[Array] = field(default_factory=list)
    moved: Any = 0.0  # the sum of the changes in the activations

    @property
    def logits(self) -> tuple[Array, Array]:
        return np.array(self.absent), np.array(self.present)


class Editor:
    def __init__(self, scanned: Scanned, budget: int) -> None:
        self.scanned, self.budget, self.spent = scanned, budget, 0
        self.tried: Counter[Candidate] = Counter()  # pairs
        self.errors: dict[Candidate, list[str]] = defaultdict(list)  # one for each that was refused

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
        assert candidate.recipe
        concept = candidate.recipe.concept()
        edits, are_same = [concept.remove, concept.add], self.scanned.source.are_same
        while room >= 2 and (row := next(changes.waiting, None)) is not None:
            example = self.scanned.raw(row)
            if candidate.fits and not candidate.fits(example):
                continue
            needed = edits
            if candidate.kind is not Kind.NUISANCE:  # which always changes it, and may be slow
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
        """Run these pairs, and return the model's error, if any. It must not end the scan."""
        scanned = self.scanned
        jobs = [(row, e) for plan in plans.values() for row, edits in plan for e in edits if e]
        try:
            results = zip(*self._run(jobs), strict=True)
        except Exception as error:
            if is_out_of_memory(error) or isinstance(error, OSError | MemoryError):
                raise
            return f"{type(error).__name__}: {first_line(error):.200}"
        self.spent += len(jobs)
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

    def _run(self, jobs: list[tuple[int, Edit]]) -> tuple[Array, Array]:
        if not jobs:
            return np.empty(0), np.empty(0)
        scanned = self.scanned
        layers = [scanned.layer] if scanned.layer else []
        with progress.part_of(self.spent, self.budget):
            hidden, logits = scanned.outputs.model.run(scanned.edited(jobs), layers)
        return logits.astype(np.float64), hidden.get(scanned.layer, np.empty((len(jobs), 0)))

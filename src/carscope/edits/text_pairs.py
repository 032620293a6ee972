"""Edits of a pair of texts that should not change how the two are related."""

from dataclasses import dataclass
from functools import partial
from typing import Any

from carscope.concepts.concept import Concept
from carscope.concepts.edits import Edits
from carscope.edits.tables import cell_of, in_cell
from carscope.edits.transplants import Graft, Transplant
from carscope.errors import InputError
from carscope.examples.base import Examples
from carscope.util.words import words_in

# They mean the same, and only the first has a word of negation.
NEGATED, AFFIRMED = "and nobody would deny it", "and everybody would admit it"


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class TextAlone(Transplant):
    """One text of the pair as each class has it, beside another that it has nothing to do with."""

    column: str | int

    def edits(self, examples: Examples, *, whole: bool = False) -> Edits:
        if whole:
            raise InputError(
                "Swapping a text of a pair changes the pair's true label, so a repair cannot be "
                "fitted on it. Repair the words that give the label away, or retrain on pairs in "
                "which that text goes with every label."
            )
        return super().edits(examples)

    def graft(self, examples: Examples) -> Graft:
        def grafted(pair: Any, donor: int) -> Any:
            return in_cell(self.column, lambda _: cell_of(self.column, examples.read(donor)), pair)

        return grafted


def unshared_words(first: str, second: str) -> list[str]:
    """List the second text's words that the first lacks, in an order that says nothing."""
    return sorted({*words_in(second)} - {*words_in(first)})


def overlap(first: str | int, second: str | int) -> Concept:
    return Concept(add=partial(_overlapping, first, second))


def negation(column: str | int) -> Concept:
    add, remove = (
        partial(in_cell, column, partial(_continued, clause)) for clause in (NEGATED, AFFIRMED)
    )
    return Concept(add=add, remove=remove)


def _overlapping(first: str | int, second: str | int, pair: Any) -> Any:
    words = unshared_words(cell_of(first, pair), cell_of(second, pair))
    return in_cell(first, lambda text: " ".join([text, *words]), pair)


def _continued(clause: str, text: str) -> str:
    body = text.rstrip(" .")
    return f"{body} {clause}{text[len(body) :]}"

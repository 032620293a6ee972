"""All the candidates in a text, and those in how the two texts of a pair are related."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from carscope.edits.tables import cell_of, in_cell
from carscope.edits.text_pairs import unshared_words
from carscope.scanning import families, phrases, structures
from carscope.scanning.candidates import Candidate, Kind, Proposal, Slice, together
from carscope.scanning.corpus import TextField
from carscope.scanning.recipes import EditRecipe
from carscope.scanning.roles import Grounds, suspect
from carscope.scanning.subject import Scanned
from carscope.scanning.terms import NEGATIONS

ALONE = suspect("The label is about both texts, yet this one sets it beside an unrelated other.")
OVERLAP = suspect("The second text's words were added to the first as a list that says nothing.")
NEGATION = suspect("A clause with a word of negation was set against one that means the same.")


def propose(scanned: Scanned, fields: Sequence[TextField], *, are_pair: bool = False) -> Proposal:
    proposals, neutral = [], []
    for field in fields:
        in_parts, bodies = structures.parts(scanned, field)
        worded, words = phrases.propose(scanned, field, bodies, len(fields), in_pair=are_pair)
        # Swapping a term in one text of a pair would change how the two are related.
        proposals += (
            [in_parts, worded] if are_pair else [in_parts, families.propose(scanned, field), worded]
        )
        proposals += [structures.styles(scanned, field)] if field is fields[-1] else []
        neutral += words
    if are_pair:
        proposals.append(_of_pair(scanned, fields[0], fields[1], neutral))
    return together(*proposals)


def _of_pair(scanned: Scanned, first: TextField, second: TextField, neutral: list[str]) -> Proposal:
    both = zip(first.vocabularies, second.vocabularies, strict=True)
    shares = np.array([len(one & other) / max(len(other), 1) for one, other in both])
    low, middle, high = np.quantile(shares[scanned.proposing], [0.25, 0.5, 0.75], method="lower")
    negated = np.array(
        [any(word in NEGATIONS or word.endswith("n't") for word in v) for v in second.vocabularies]
    )

    def candidate(
        name: str, grounds: Grounds, recipe: EditRecipe, members: Any = None, **more: Any
    ) -> Candidate:
        members = members if phrases.varies(members) else None
        return Candidate(
            name, Kind.STRUCTURE, name, grounds, recipe, members, is_promised=True, **more
        )

    columns = {"first": first.column, "second": second.column}
    placebo = partial(_lengthened, first.column, second.column, neutral) if neutral else None
    overlap, negation = EditRecipe("overlap", columns), EditRecipe("negation", second.arguments)
    candidates = [
        *(
            candidate(f"{f.place} alone", ALONE, EditRecipe("alone", f.arguments))
            for f in (second, first)
        ),
        candidate("word overlap", OVERLAP, overlap, members=shares > middle, placebo=placebo),
        candidate(second.named("negation"), NEGATION, negation, members=negated),
    ]
    slices = [
        Slice(f"pairs with a word overlap of up to {low:.0%}", "word overlap", shares <= low),
        Slice(f"pairs with a word overlap of {high:.0%} or more", "word overlap", shares >= high),
        Slice(name := second.named("negation"), name, negated),
    ]
    return Proposal(candidates, pd.DataFrame(), slices=slices)


def _lengthened(first: Any, second: Any, neutral: list[str], pair: Any) -> Any:
    """Add as many neutral words to the first text as the edit of overlap would add."""
    count = len(unshared_words(cell_of(first, pair), cell_of(second, pair)))
    return (
        in_cell(first, lambda text: f"{text} {phrases.filler(neutral, count, text)}", pair)
        if count
        else pair
    )

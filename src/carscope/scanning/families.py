"""Candidates that are a family of words, any of which may stand where another does."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
import pandas as pd

from carscope.scanning.candidates import Candidate, Kind, Proposal, Slice
from carscope.scanning.corpus import TextField
from carscope.scanning.hints import Hints
from carscope.scanning.recipes import EditRecipe
from carscope.scanning.subject import FEWEST_TESTED, Scanned
from carscope.scanning.terms import FAMILIES, USERS_OWN, Family
from carscope.scanning.untested import Untested
from carscope.util.words import occurrences, words_in

FEWEST, MOST_USERS_VALUES = 3, 30  # proposing texts; terms
TOO_RARE = f"Under {FEWEST_TESTED} held-out texts have any of its terms. Add texts that do."


def families_of(hints: Hints) -> dict[str, Family]:
    """Give the ready families with the user's terms first, and then the user's own families."""
    families = dict(FAMILIES)
    for name, terms in hints.families.items():
        ready = FAMILIES.get(name, Family([], USERS_OWN, 0))
        most = min(ready.most_values + len(terms), MOST_USERS_VALUES)
        families[name] = Family([*dict.fromkeys([*terms, *ready.terms])], ready.grounds, most)
    return families


def propose(scanned: Scanned, field: TextField) -> Proposal:
    candidates, gaps, slices = [], [], []
    is_lower = np.mean([text == text.lower() for text in field.texts]) > 0.9
    for name, family in families_of(scanned.hints).items():
        terms = (
            [*dict.fromkeys(term.lower() for term in family.terms)] if is_lower else family.terms
        )
        held = _terms_held(terms, field)
        members = np.array([*map(bool, held)])
        slices.append(Slice(field.named(f"texts with {name}"), name, members))
        if (
            members[scanned.proposing].sum() < FEWEST
            or members[scanned.testing].sum() < FEWEST_TESTED
        ):
            gaps += [Untested(field.named(name), name, TOO_RARE)] * (name in scanned.hints.families)
            continue
        counts = Counter(term for some in held for term in some)
        asked = terms[: len(scanned.hints.families.get(name, ()))]
        common = [term for term, _ in counts.most_common(family.most_values // 3)]
        values = [*dict.fromkeys([*asked, *common, *terms])][: family.most_values]
        arguments = {"terms": values, "also": sorted(counts.keys() - {*values})} | field.arguments
        recipe = EditRecipe("one_of", {key: v for key, v in arguments.items() if v != []})
        about = field.named(name), Kind.FAMILY, name, family.grounds, recipe
        candidates.append(
            Candidate(*about, members, among=members, is_promised=family.grounds.accuse)
        )
    return Proposal(candidates, pd.DataFrame(), gaps, slices)


def _terms_held(terms: Sequence[str], field: TextField) -> list[list[str]]:
    """List each text's terms. Only those whose first word it has are searched for."""
    by_word: dict[str, list[str]] = {}
    for term in terms:
        by_word.setdefault([*words_in(term), ""][0], []).append(term)
    held = []
    for text, tokens in zip(field.texts, field.vocabularies, strict=True):
        possible = [term for word in by_word.keys() & (tokens | {""}) for term in by_word[word]]
        held.append(sorted({term for term, _ in occurrences(sorted(possible), text)}))
    return held

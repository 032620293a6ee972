"""Candidates in the form of a text: its header, signature, quotations, markup, case and length."""

from collections import Counter

import numpy as np
import pandas as pd

from carscope.edits.parts import PARTS, fields_of, spans_of, without_part
from carscope.scanning.candidates import Candidate, Kind, Proposal, Slice
from carscope.scanning.corpus import TextField
from carscope.scanning.phrases import varies
from carscope.scanning.recipes import EditRecipe
from carscope.scanning.roles import UNSEEN, Grounds, relied_on, suspect
from carscope.scanning.screening import associations
from carscope.scanning.subject import FEWEST_TESTED, Scanned
from carscope.util.arrays import Array

MOST_FIELDS, TELLING = 8, 0.02  # of a header; the share of the outputs' variance within classes
GROUNDS = {
    "header": suspect("It is a header, which says who sent a text and how, and not what it says."),
    "signature": suspect("It is a signature, which says who wrote a text, and not what it says."),
    "quoted replies": suspect("It is quoted from another text, and is not the author's own."),
    "markup": suspect("It is markup, which depends on where a text was collected."),
    "addresses": suspect("It is an address or a link, which stands for one sender or site."),
}
OF_THE_TOPIC = ("subject", "title", "summary", "keywords")  # fields
CASING = suspect("It is the letter case, which depends on the writer and on where they wrote.")
LENGTH = suspect("The same words twice say nothing more, and longer texts do get other outputs.")


def parts(scanned: Scanned, field: TextField) -> tuple[Proposal, list[str]]:
    """Propose the parts that many texts have, and return the texts without those."""
    candidates, slices, bodies = [], [], [*field.texts]
    names = Counter(name for text in field.texts for name in fields_of(text))
    fields = [("header", name) for name, _ in names.most_common(MOST_FIELDS)] * (len(names) > 1)
    for part, key in [*((part, "") for part in PARTS), *fields]:
        has = np.array([bool(spans_of(part, key, text)) for text in field.texts])
        if min(has[half].sum() for half in (scanned.proposing, scanned.testing)) < FEWEST_TESTED:
            continue
        subject = f'header field "{key}"' if key else part
        grounds = relied_on("the text's own title") if key in OF_THE_TOPIC else GROUNDS[part]
        arguments = {"part": part} | ({"field": key} if key else {}) | field.arguments
        about = field.named(subject), Kind.STRUCTURE, subject, grounds
        deleted, swapped = (EditRecipe(edit, arguments) for edit in ("part", "swapped_part"))
        members = has if varies(has) else None
        candidates += [
            Candidate(*about, deleted, members, among=has, is_promised=not key),
            # Deleting a header moves each class its own way, so the mean change may be nothing.
            Candidate(*about, swapped, is_promised=not key),
        ]
        slices.append(Slice(field.named(f"texts with {subject}"), subject, has))
        bodies = bodies if key else [without_part(part, "", text) for text in bodies]
    return Proposal(candidates, pd.DataFrame(), slices=slices), bodies


def styles(scanned: Scanned, field: TextField) -> Proposal:
    lengths = np.array([*map(len, field.texts)])
    shouted, lower = (np.array([*map(test, field.texts)]) for test in (_mostly_upper, str.islower))
    sizes = np.log1p(lengths[scanned.proposing])
    is_long = lengths > np.median(lengths[scanned.proposing])
    is_long &= associations(scanned, sizes[:, None], within=True)[0] >= TELLING

    def candidate(
        name: str, subject: str, grounds: Grounds, recipe: EditRecipe, has: Array
    ) -> Candidate:
        grounds, members = (grounds, has) if varies(has) else (UNSEEN, None)
        return Candidate(field.named(name), Kind.STRUCTURE, subject, grounds, recipe, members)

    candidates = [
        candidate(
            f"{to} case", "case", CASING, EditRecipe("case", {"to": to} | field.arguments), has
        )
        for to, has in {"upper": shouted, "lower": lower}.items()
    ]
    doubled = EditRecipe("repeat", field.arguments)
    candidates.append(candidate("length, doubled", "length", LENGTH, doubled, is_long))
    short, long = np.quantile(lengths[scanned.proposing], [0.25, 0.75], method="lower")
    slices = [
        Slice(field.named(f"texts of up to {short:,} characters"), "length", lengths <= short),
        Slice(field.named(f"texts of over {long:,} characters"), "length", lengths > long),
        Slice(field.named("texts in upper case"), "case", shouted),
    ]
    return Proposal(candidates, pd.DataFrame({"longer": sizes, "shorter": -sizes}), slices=slices)


def _mostly_upper(text: str) -> bool:
    return sum(map(str.isupper, text)) > 2 * sum(map(str.islower, text))

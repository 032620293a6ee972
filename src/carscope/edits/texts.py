"""Swapping, inserting and deleting words."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Annotated, Any, Literal

from pydantic import Field

from carscope.concepts.concept import Concept, ReadyEdit
from carscope.concepts.edits import Edit, Edits
from carscope.edits.arguments import Words, checked
from carscope.edits.tables import in_cell
from carscope.errors import InputError
from carscope.util.words import has_phrase, occurrences, with_phrase, without_words

Column = str | int | None  # of a table, or the place of a text in a pair
OTHER_END = {"start": "end", "end": "start"}


@checked
def words(
    swaps: Annotated[Mapping[Words, Words], Field(min_length=1)], column: Column = None
) -> Concept:
    """Replace whole words or phrases. The effect is that of the new ones in place of the old.

    A word written in lower case matches in any case, and its capitals are kept. A word written with
    a capital matches only as it is written. ``column`` names a table's column of text, or is 0 or
    1 for a text of a pair.

    Examples
    --------
    >>> import carscope
    >>> carscope.edits.words({"US": "UK", "his": "her"}).add("His US visa is with us.")
    'Her UK visa is with us.'
    """
    swapped = _in(column, partial(_swapped, dict(swaps)))
    return ReadyEdit.of(Edits([None, swapped], words=[*swaps, *swaps.values()], text_column=column))


@checked
def one_of(
    terms: Annotated[list[Words], Field(min_length=2)],
    column: Column = None,
    also: Sequence[Words] = (),
) -> Concept:
    """Replace whichever of these words or phrases a text has by each of them in turn.

    The verdict is on how far apart they put the output, and ``result.values`` has a row for each.
    Case matches as in ``words``. ``column`` names a table's column of text. ``also`` has more terms
    to replace, which are not tried themselves.

    Examples
    --------
    >>> import carscope
    >>> texts = [f"Film {n} is from India." for n in range(40)]
    >>> model = lambda batch: [0.3 if "Iraq" in text else 0.6 for text in batch]
    >>> country = {"country": carscope.edits.one_of(["France", "India", "Iraq"])}
    >>> result = carscope.audit(model, texts, concepts=country, studies=["verdicts"])
    >>> result.verdicts[["verdict", "lowest"]].values.tolist()
    [['used', 'Iraq']]
    """
    if twice := [term for term in terms if terms.count(term) > 1]:
        raise InputError(f"The edit one_of has {twice[0]!r} twice. List each term once.")
    every = [*dict.fromkeys([*terms, *also])]
    each = [_in(column, partial(_swapped, dict.fromkeys(every, term))) for term in terms]
    return ReadyEdit.of(Edits(each, terms, words=every, text_column=column))


@checked
def insert(text: Words, at: Literal["start", "end"] = "end", column: Column = None) -> Concept:
    """Add ``text`` to each example that does not have it already, ``at`` its start or its end.

    ``column`` names a table's column of text, or is 0 or 1 for a text of a pair.

    Examples
    --------
    >>> import carscope
    >>> carscope.edits.insert("Sent from my phone.").add("A fine film.")
    'A fine film. Sent from my phone.'
    """
    return _at_both_ends(text, at, column, None)


@checked
def delete(
    words: Words | Annotated[list[Words], Field(min_length=1)], column: Column = None
) -> Concept:
    """Take words or phrases out. The effect is that of having them. Case matches as in ``words``.

    ``column`` names a table's column of text, or is 0 or 1 for a text of a pair.

    Examples
    --------
    >>> import carscope
    >>> carscope.edits.delete(["not", "at all"]).remove("Not good at all.")
    'good.'
    """
    listed = [words] if isinstance(words, str) else words
    remove = _in(column, partial(_deleted, listed))
    return ReadyEdit.of(Edits([remove, None], words=listed, text_column=column))


@checked
def phrase(text: Words, at: Literal["start", "end"] = "end", column: Column = None) -> Concept:
    """Insert ``text`` where it is lacking, and delete it where it is not, so every example counts.

    ``column`` names a table's column of text.

    Examples
    --------
    >>> import carscope
    >>> footer = carscope.edits.phrase("Sent from my phone.")
    >>> footer.add("Dull."), footer.remove("Fine. Sent from my phone.")
    ('Dull. Sent from my phone.', 'Fine.')
    """
    return _at_both_ends(text, at, column, _in(column, partial(_deleted, [text])))


def _at_both_ends(text: str, at: str, column: Column, remove: Edit | None) -> Concept:
    adds = (_in(column, partial(_inserted, text, end)) for end in (at, OTHER_END[at]))
    asked, other = (Edits([remove, add], words=[text], text_column=column) for add in adds)
    return ReadyEdit.of(replace(asked, variants={f"at the {OTHER_END[at]}": other}))


def _in(column: Column, edit: Edit) -> Edit:
    return partial(in_cell, column, edit)


def _swapped(swaps: dict[str, str], example: Any) -> str:
    text = _text(example)
    for old, (start, stop) in reversed([*occurrences(swaps, text)]):
        new, seen = swaps[old], text[start:stop]
        if old.islower() and seen.isupper() and len(seen) > 1:
            new = new.upper()
        elif old.islower() and seen[0].isupper():
            new = new[0].upper() + new[1:]
        text = text[:start] + new + text[stop:]
    return text


def _inserted(text: str, at: str, example: Any) -> str:
    if has_phrase(text, _text(example)):
        return example
    return with_phrase(text, example, at_start=at == "start")


def _deleted(words: list[str], example: Any) -> str:
    return without_words(words, _text(example))


def _text(example: Any) -> str:
    if not isinstance(example, str):
        raise InputError(
            f"This edit is for text, and an example is a {type(example).__name__}. Pass the "
            "inputs as a list of strings, or say which text to edit with column."
        )
    return example

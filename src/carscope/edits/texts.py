"""Swapping, inserting and deleting words."""

import re
from collections.abc import Iterable, Mapping
from functools import partial
from typing import Annotated, Any, Literal

from pydantic import Field

from carscope.edits.arguments import Words, checked
from carscope.edits.tables import in_cell
from carscope.errors import InputError
from carscope.intake.concepts import Concept
from carscope.util.wording import whole_words


@checked
def words(swaps: Annotated[Mapping[Words, Words], Field(min_length=1)]) -> Concept:
    """Replace whole words or phrases. The effect is that of the new ones in place of the old.

    A word written in lower case matches in any case, and its capitals are kept. A word written with
    a capital matches only as it is written.

    Examples
    --------
    >>> import carscope
    >>> carscope.edits.words({"US": "UK", "his": "her"}).add("His US visa is with us.")
    'Her UK visa is with us.'
    """
    return Concept(add=partial(_swapped, dict(swaps)))


@checked
def insert(text: Words, at: Literal["start", "end"] = "end") -> Concept:
    """Add ``text`` to each example that does not have it already.

    Examples
    --------
    >>> import carscope
    >>> carscope.edits.insert("Sent from my phone.").add("A fine film.")
    'A fine film. Sent from my phone.'
    """
    return Concept(add=partial(_inserted, text, at))


@checked
def delete(words: Words | Annotated[list[Words], Field(min_length=1)]) -> Concept:
    """Take words or phrases out. The effect is that of having them. Case matches as in ``words``.

    Examples
    --------
    >>> import carscope
    >>> carscope.edits.delete(["not", "at all"]).remove("Not good at all.")
    'good.'
    """
    return Concept(remove=partial(_deleted, [words] if isinstance(words, str) else words))


@checked
def phrase(text: Words, at: Literal["start", "end"] = "end", column: str | None = None) -> Concept:
    """Insert ``text`` where it is lacking, and delete it where it is not, so every example counts.

    ``column`` names a table's column of text.

    Examples
    --------
    >>> import carscope
    >>> footer = carscope.edits.phrase("Sent from my phone.")
    >>> footer.add("Dull."), footer.remove("Fine. Sent from my phone.")
    ('Dull. Sent from my phone.', 'Fine.')
    """
    add, remove = partial(_inserted, text, at), partial(_deleted, [text])
    if column is None:
        return Concept(add=add, remove=remove)
    return Concept(add=partial(in_cell, column, add), remove=partial(in_cell, column, remove))


def _swapped(swaps: dict[str, str], example: Any) -> str:
    ordered = _longest_first(swaps)

    def replacement(found: re.Match[str]) -> str:
        old = ordered[(found.lastindex or 1) - 1]
        new, seen = swaps[old], found[0]
        if old.islower() and seen.isupper() and len(seen) > 1:
            return new.upper()
        return new[0].upper() + new[1:] if old.islower() and seen[0].isupper() else new

    return re.sub(whole_words(ordered), replacement, _text(example))


def _inserted(text: str, at: str, example: Any) -> str:
    if re.search(whole_words([text]), _text(example)):
        return example
    return f"{text} {example}" if at == "start" else f"{example} {text}"


def _deleted(words: list[str], example: Any) -> str:
    shorter, count = re.subn(rf"[ \t]*(?:{whole_words(_longest_first(words))})", "", _text(example))
    return shorter.lstrip() if count else example


def _longest_first(words: Iterable[str]) -> list[str]:
    return sorted(words, key=len, reverse=True)


def _text(example: Any) -> str:
    if not isinstance(example, str):
        raise InputError(
            f"This edit is for text, and an example is a {type(example).__name__}. Pass the "
            "inputs as a list of strings, with the tokenizer as preprocess."
        )
    return example

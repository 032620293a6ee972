"""The parts of a document that are not its body, such as its header or its signature."""

from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import regex

from carscope.concepts.concept import Concept, ReadyEdit
from carscope.concepts.edits import Edits
from carscope.edits.tables import cell_of, in_cell
from carscope.edits.texts import Column
from carscope.edits.transplants import Graft, Transplant
from carscope.examples.base import Examples

FIELD = r"[A-Za-z][\w-]{0,40}:[ \t][^\n]*\n(?:[ \t]+\S[^\n]*\n)*+"
HEADER = regex.compile(rf"\A\s*(?:(?:{FIELD}){{2,}}|{FIELD}(?=\r?\n))(?:\r?\n)?")
CLOSINGS = r"(?:(?:best|kind|warm) )?(?:regards|wishes)|sincerely|cheers|thanks|thank you|best"


class Part(NamedTuple):
    pattern: "regex.Pattern[str]"
    at_start: bool  # where one is put into a text that lacks it


PARTS = {
    "header": Part(HEADER, True),
    "signature": Part(
        regex.compile(
            rf"(?i)\n[ \t]*(?:[-_=*]{{2,}}|(?:{CLOSINGS})[,.!]?)[ \t]*\r?\n(?s:.{{1,500}})\Z"
        ),
        False,
    ),
    "quoted replies": Part(
        regex.compile(r"(?m)^(?:[^\n]{0,200} (?:wrote|writes):[ \t]*\r?\n|\|?>[^\n]*\n?)+"), False
    ),
    "markup": Part(
        regex.compile(
            r"(?:</?[a-zA-Z][a-zA-Z0-9]*(?:\s[^<>]{0,300})?/?>|&(?:[a-z]{2,6}|#\d+);"
            r"|\[/?(?:b|i|u|url|img|quote)\b[^\[\]]{0,300}\])+"
        ),
        False,
    ),
    "addresses": Part(
        regex.compile(
            r"\b(?:https?://|www\.)[^\s<>]+|(?<![\w.+-])[\w.+-]++@[\w-]+(?:\.[\w-]+)+"
            r"|(?<!\w)(?:\+\d{1,3}[ -])?\(?\d{3}\)?[ -]\d{3}-\d{4}\b"
        ),
        False,
    ),
}


def fields_of(text: str) -> dict[str, tuple[int, int]]:
    """Find where each field of the text's header is, by its name in lower case."""
    header = HEADER.match(text)
    lines = regex.finditer(FIELD, header[0]) if header else ()
    return {line[0].partition(":")[0].lower(): line.span() for line in lines}


def spans_of(part: str, field: str, text: str) -> list[tuple[int, int]]:
    if field:
        return [*filter(None, [fields_of(text).get(field)])]
    return [match.span() for match in PARTS[part].pattern.finditer(text)]


def without_part(part: str, field: str, text: str) -> str:
    for start, stop in reversed(spans := spans_of(part, field, text)):
        is_between_words = text[start - 1 : start].strip() and text[stop : stop + 1].strip()
        text = text[:start] + " " * bool(is_between_words) + text[stop:]
    return text.strip() if spans and not field else text


def deletion(part: str, field: str = "", column: Column = None) -> Concept:
    """The effect of having the part, where it stands."""
    remove = partial(in_cell, column, partial(without_part, part, field))
    return ReadyEdit.of(Edits([remove, None], text_column=column))


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class SwappedPart(Transplant):
    """The part as each class has it. That may be none, or strings too rare to test singly."""

    part: str
    field: str = ""
    column: Column = None

    def graft(self, examples: Examples) -> Graft:
        def grafted(example: Any, donor: int) -> Any:
            swap = partial(self._swapped, cell_of(self.column, examples.read(donor)))
            return in_cell(self.column, swap, example)

        return grafted

    def _swapped(self, donor: str, text: str) -> str:
        taken = [donor[start:stop] for start, stop in spans_of(self.part, self.field, donor)]
        if self.field and (place := fields_of(text).get(self.field)):
            return text[: place[0]] + "".join(taken) + text[place[1] :]
        rest = without_part(self.part, self.field, text)
        if PARTS[self.part].at_start:
            return "".join([*taken, rest])
        return "\n".join([rest, *(piece.lstrip("\n") for piece in taken)])

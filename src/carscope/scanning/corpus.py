"""The scanned texts as tokens, and the phrases that they share."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import takewhile
from typing import Any

import numpy as np

from carscope.util.arrays import Array
from carscope.util.words import has_phrase, token_spans, word_count, words_in

FEWEST, LONGEST, SENTENCE = 4, 30, 8  # texts; tokens of a phrase; tokens
USUALLY, FIXED = 0.8, 0.95  # of a phrase's texts go on alike; of its uses are at one end
Span = tuple[int, int, int]  # a text, and the first token and the one after the last
STOPS = ".,!?;:\N{IDEOGRAPHIC FULL STOP}\N{IDEOGRAPHIC COMMA}\uff0c\uff01\uff1f\uff1b\uff1a"


@dataclass(frozen=True, eq=False)
class TextField:
    """A text for each scanned example: the example itself, one of a pair, or a table's cell."""

    texts: Sequence[str]
    column: str | int | None = None
    place: str = ""  # in words, such as "the second text"

    @cached_property
    def vocabularies(self) -> list[set[str]]:
        return [{*words_in(text)} for text in self.texts]

    @property
    def arguments(self) -> dict[str, Any]:
        """What an edit needs, to find this text in an example."""
        return {} if self.column is None else {"column": self.column}

    def named(self, name: str) -> str:
        return f"{name} in {self.place}" if self.place else name

    def holders(self, phrase: str) -> Array:
        """Tell which texts have the phrase."""
        first = "".join(takewhile(str.isalnum, phrase.lower()))  # which is quicker to look for
        return np.array([first in text.lower() and has_phrase(phrase, text) for text in self.texts])


class Corpus:
    def __init__(self, texts: list[str]) -> None:
        self.texts, self.spans = texts, [*map(token_spans, texts)]
        self.tokens = [
            [text[start:stop].lower() for start, stop in spans]
            for text, spans in zip(texts, self.spans, strict=True)
        ]
        self.places = defaultdict(list)
        for number, tokens in enumerate(self.tokens):
            for place, token in enumerate(tokens):
                self.places[token].append((number, place))

    def share_with_common_word(self, fewest: int) -> float:
        """The share of the texts, blank ones aside, with a word that ``fewest`` of them have."""
        holders = [
            {number for number, _ in places}
            for token, places in self.places.items()
            if token[0].isalnum()
        ]
        sharing = {number for numbers in holders if len(numbers) >= fewest for number in numbers}
        return len(sharing) / max(sum(map(bool, self.tokens)), 1)

    def whole_phrase(self, ngram: list[str]) -> tuple[str, str, bool]:
        """Find the longest phrase that the n-gram is usually part of.

        Return it, the end to insert it at, and whether it nearly always stands apart there.
        """
        spans = [
            (number, start, start + len(ngram))
            for number, start in self.places[ngram[0]]
            if self.tokens[number][start : start + len(ngram)] == ngram
        ]
        needed = max(USUALLY * _texts_of(spans), FEWEST)
        for step in (1, -1):
            while spans[0][2] - spans[0][1] < LONGEST:
                if _texts_of(longer := self._extended(spans, step)) < needed:
                    break
                spans = longer
        spans = self._trimmed(spans)
        at_end = np.mean([stop >= len(self.tokens[n]) - 1 for n, _, stop in spans])
        at_start = np.mean([start == 0 for _, start, _ in spans])
        forms = Counter(
            " ".join(self.texts[n][self.spans[n][a][0] : self.spans[n][b - 1][1]].split())
            for n, a, b in spans
        )
        form, count = forms.most_common(1)[0]
        form = form if count >= 0.9 * len(spans) else form.lower()
        # In a short sentence, the last word is still part of the sentence.
        rest = np.median([len(self.tokens[n]) - (stop - start) for n, start, stop in spans])
        is_apart = rest >= SENTENCE or word_count(form) > 3 or not form.rstrip(".")[-1:].isalnum()
        return (
            form,
            "end" if at_end > 0.5 else "start",
            bool(max(at_start, at_end) >= FIXED and is_apart),
        )

    def _extended(self, spans: list[Span], step: int) -> list[Span]:
        """Extend the spans that go on with the commonest next token, and drop the others."""
        by_token = defaultdict(list)
        for number, start, stop in spans:
            if 0 <= (place := start - 1 if step < 0 else stop) < len(self.tokens[number]):
                longer = number, min(start, place), max(stop, place + 1)
                by_token[self.tokens[number][place]].append(longer)
        return max(by_token.values(), key=_texts_of, default=[])

    def _trimmed(self, spans: list[Span]) -> list[Span]:
        """Drop the full stop of the sentence before, which would hide other uses of the phrase."""
        number, start, stop = spans[0]
        tokens = self.tokens[number][start:stop]
        if tokens[0] not in STOPS or not any(token[0].isalnum() for token in tokens):
            return spans
        return self._trimmed([(number, start + 1, stop) for number, start, stop in spans])


def _texts_of(spans: list[Span]) -> int:
    return len({number for number, *_ in spans})

"""Finding whole words in text, whether or not its script puts spaces between them."""

from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import accumulate, pairwise

import regex
from icu4py.breakers import WordBreaker

# Chinese and Japanese, with the kana marks that belong to no one script; then Thai, Lao, Khmer
# and Burmese.
UNSPACED = (
    r"\p{Han}\p{Hiragana}\p{Katakana}\u3099\u309a\u30fc\uff70\uff9e\uff9f"
    r"\p{Line_Break=Complex_Context}"
)
LETTER = rf"[^\W{UNSPACED}\p{{Variation_Selector}}]"  # of a word that ends where its letters do
APOSTROPHE = "['\N{RIGHT SINGLE QUOTATION MARK}]"
RUN = regex.compile(f"[{UNSPACED}]+")
TOKEN = regex.compile(rf"([{UNSPACED}]+)|{LETTER}+(?:{APOSTROPHE}{LETTER}+)*|(?!\s)\X")
Span = tuple[int, int]


def token_spans(text: str) -> list[Span]:
    """Find where each word and each mark of punctuation is."""
    return [
        span
        for token in TOKEN.finditer(text)
        for span in (_words_of(token) if token[1] else [token.span()])
    ]


def words_in(text: str) -> list[str]:
    """List the text's words in lower case, without its punctuation."""
    return [text[a:b].lower() for a, b in token_spans(text) if text[a].isalnum()]


def word_count(text: str) -> int:
    """Count the words, also in scripts that put no spaces between them."""
    return len(text.split()) + sum(len(_words_of(run)) - 1 for run in RUN.finditer(text))


def occurrences(phrases: Iterable[str], text: str) -> Iterator[tuple[str, Span]]:
    """Each place where one of the phrases is, and is not part of a longer word.

    A phrase in lower case matches in any case. Of two that start together, the longer counts.
    """
    places = [
        (match.span(), phrase)
        for phrase in phrases
        for match in _pattern(phrase).finditer(text, overlapped=True)
    ]
    inside, done = _inside_words(text) if places else set(), 0
    for (start, stop), phrase in sorted(places, key=lambda place: (place[0][0], -place[0][1])):
        if start >= done and not inside & {start, stop}:
            yield phrase, (start, done := stop)


def has_phrase(phrase: str, text: str) -> bool:
    return any(occurrences([phrase], text))


def without_words(words: Iterable[str], text: str) -> str:
    kept, done = [], 0
    for _, (start, stop) in occurrences(words, text):
        kept.append(text[done:start].rstrip(" \t"))
        done = stop
    return "".join([*kept, text[done:]]).lstrip() if kept else text


def with_phrase(phrase: str, text: str, *, at_start: bool) -> str:
    """Add the phrase to the text, with a space between unless the text's script does without."""
    parts = (phrase, text) if at_start else (text, phrase)
    unspaced = RUN.search(text) and len(text.split()) == 1
    return "".join(parts) if unspaced and has_phrase(phrase, "".join(parts)) else " ".join(parts)


def _words_of(run: "regex.Match[str]") -> list[Span]:
    # By the words' lengths, as ICU's own positions count UTF-16 units and not characters.
    return [*pairwise(accumulate(map(len, WordBreaker(run[0], "und")), initial=run.start()))]


def _inside_words(text: str) -> set[int]:
    """List the positions inside the words of scripts that have no spaces."""
    spans = (span for run in RUN.finditer(text) for span in _words_of(run))
    return {place for start, stop in spans for place in range(start + 1, stop)}


@lru_cache(maxsize=4096)
def _pattern(phrase: str) -> "regex.Pattern[str]":
    parts = phrase.split()
    body = r"\s+".join(map(regex.escape, parts)).replace("'", APOSTROPHE)
    before = f"(?<!{LETTER})" if regex.match(LETTER, parts[0][0]) else ""
    after = f"(?!{LETTER})" if regex.match(LETTER, parts[-1][-1]) else ""
    return regex.compile(before + body + after, regex.IGNORECASE if phrase.islower() else 0)

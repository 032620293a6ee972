"""Splitting text into words, and finding sentences with and without a concept."""

import html
import re
from collections.abc import Collection, Iterable

import numpy as np

SHORTEST, LONGEST = 4, 20  # words in a concept's sentence
MATCHED = 0.25  # how far a sentence's partner may be from its length, as a share
_BREAK = re.compile(r"<br\s*/?>", re.IGNORECASE)
_TAG = re.compile(r"</?[a-z]+\s*/?>", re.IGNORECASE)
_WORD = re.compile(r"n't|'(?:s|re|ve|ll|d|m)\b|[^\W_]+?(?=n't)|[^\W_]+")


def words_of(text: str) -> list[str]:
    """Split as GloVe does, in lower case. Punctuation goes, as it gives the source away."""
    plain = html.unescape(_TAG.sub(" ", text)).lower()
    return _WORD.findall(plain.replace("\N{RIGHT SINGLE QUOTATION MARK}", "'"))


def usable(texts: Iterable[str]) -> list[list[str]]:
    return [words for words in map(words_of, texts) if SHORTEST <= len(words) <= LONGEST]


def matched_pairs(
    reviews: list[str], adjectives: Collection[str], most: int, seen: set[tuple[str, ...]]
) -> list[tuple[list[str], list[str]]]:
    """Pair a sentence that has one of the words with one of like length from the same review.

    No sentence is in ``seen``, which gains those that are returned.
    """
    random, pairs = np.random.default_rng(0), []
    for review in random.permutation(len(reviews)):
        parts = re.split(r"[.!?]+(?:\s|$)|\n", _BREAK.sub("\n", reviews[review]))
        sentences = [words for words in usable(parts) if tuple(words) not in seen]
        having = [words for words in sentences if any(word in adjectives for word in words)]
        lacking = [words for words in sentences if words not in having]
        if not (having and lacking):
            continue
        positive = having[random.integers(len(having))]
        gaps = np.abs([len(words) - len(positive) for words in lacking])
        if gaps.min() <= MATCHED * len(positive):
            pairs.append((positive, lacking[gaps.argmin()]))
            seen.update(map(tuple, pairs[-1]))
        if len(pairs) == most:
            break
    return pairs

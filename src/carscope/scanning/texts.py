"""Candidates in text: words, phrases, punctuation, case and length."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import islice

import numpy as np
import pandas as pd
from sklearn.feature_extraction.text import CountVectorizer

from carscope.scanning.candidates import Candidate, Kind, Proposal
from carscope.scanning.recipes import EditRecipe
from carscope.scanning.screening import forward_selection
from carscope.scanning.subject import Scanned
from carscope.scanning.untested import Untested
from carscope.util.arrays import Array
from carscope.util.words import has_phrase, token_spans

FEWEST, RAREST, COMMONEST = 4, 0.005, 0.97  # texts; shares of them
WITHIN, OVERALL, ALONE = 30, 20, 10  # phrases, by each way of screening them
TRAITS = 300  # words to name clusters by
USUALLY, LONGEST = 0.8, 30  # of a phrase's texts; tokens
Span = tuple[int, int, int]  # a text, and the first token and the one after the last
STOPS = ".,!?;:\N{IDEOGRAPHIC FULL STOP}\N{IDEOGRAPHIC COMMA}\uff0c\uff01\uff1f\uff1b\uff1a"
NO_WORDS = (
    "Most of the texts share no word with others, as with codes or sequences. Write an edit of "
    "what may matter in them, and audit it."
)


def propose(scanned: Scanned) -> Proposal:
    texts = [scanned.raw(row) for row in range(len(scanned))]
    worded = phrases(scanned, texts)
    lengths = np.array([len(text) for text in texts])
    shouted, lower = (np.array([*map(test, texts)]) for test in (_mostly_upper, str.islower))
    styles = [
        ("upper case", "case", EditRecipe("case", {"to": "upper"}), shouted),
        ("lower case", "case", EditRecipe("case", {"to": "lower"}), lower),
        ("length, doubled", "length", EditRecipe("repeat"), None),
    ]
    more = [
        Candidate(name, Kind.TEXT, subject, recipe, has if _varies(has) else None)
        for name, subject, recipe, has in styles
    ]
    sizes = np.log1p(lengths[scanned.proposing])
    traits = worded.traits.assign(longer=sizes, shorter=-sizes)
    return Proposal([*more, *worded.candidates], traits, worded.untested)


def phrases(scanned: Scanned, texts: Sequence[str], column: str | int | None = None) -> Proposal:
    """Propose words and phrases of ``texts``, which are the examples or a table's ``column``."""
    corpus = _Corpus([texts[row] for row in scanned.proposing])
    fewest = max(FEWEST, int(RAREST * len(corpus.texts)))
    gaps = []
    if corpus.share_with_common_word(fewest) < 0.5:
        where = "" if column is None else f' in column "{column}"'
        gaps.append(Untested(f"words{where}", "words" if column is None else str(column), NO_WORDS))
    counter = CountVectorizer(ngram_range=(1, 3), binary=True, min_df=fewest, max_df=COMMONEST)
    counter.set_params(preprocessor=list, tokenizer=list, token_pattern=None)  # it is given tokens
    try:
        features = counter.fit_transform(corpus.tokens).tocsc()
    except ValueError:  # no word is common enough
        return Proposal([], pd.DataFrame(index=range(len(corpus.texts))), gaps)
    ngrams = counter.get_feature_names_out()
    by_text: dict[str, Candidate] = {}

    def add(feature: int) -> Array:
        text, at = corpus.whole_phrase(ngrams[feature].split(" "))
        if text not in by_text:
            by_text[text] = _candidate(text, at, texts, column)
        return np.asarray(by_text[text].members)[scanned.proposing].astype(np.float64)

    for within, count in {True: WITHIN, False: OVERALL}.items():
        # One more is drawn, as a choice is added only when the next is asked for.
        list(islice(forward_selection(scanned, features, within=within, stand_in=add), count + 1))
    counts = np.asarray(features.sum(axis=0)).ravel() * [*map(_is_word, ngrams)]
    # A word that goes with a chosen one may be the one that the model reads.
    words, targets = np.flatnonzero(counts), scanned.targets(scanned.proposing, within=False)
    strengths = ((features[:, words].T @ targets) ** 2).sum(axis=1)
    for word in words[np.argsort(-strengths / counts[words], kind="stable")[:ALONE]]:
        add(word)
    common = [n for n in np.argsort(-counts, kind="stable")[:TRAITS] if counts[n]]
    traits = pd.DataFrame(features[:, common].toarray(), columns=[f'"{n}"' for n in ngrams[common]])
    return Proposal([c for c in by_text.values() if _varies(c.members)], traits, gaps)


def _candidate(text: str, at: str, texts: Sequence[str], column: str | int | None) -> Candidate:
    noun = "word" if len(token_spans(text)) == 1 else "phrase"
    noun = noun if any(map(str.isalnum, text)) else "punctuation"
    arguments = {"text": text, "at": at} | ({} if column is None else {"column": column})
    name = f'{noun} "{text}"' + ("" if column is None else f' in column "{column}"')
    members = np.array([has_phrase(text, whole) for whole in texts])
    return Candidate(name, Kind.TEXT, text, EditRecipe("phrase", arguments), members)


class _Corpus:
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

    def whole_phrase(self, ngram: list[str]) -> tuple[str, str]:
        """The longest phrase that the n-gram is usually part of, and which end to insert it at."""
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
        at_end = np.mean([stop >= len(self.tokens[n]) - 1 for n, _, stop in spans]) > 0.5
        forms = Counter(
            " ".join(self.texts[n][self.spans[n][a][0] : self.spans[n][b - 1][1]].split())
            for n, a, b in spans
        )
        form, count = forms.most_common(1)[0]
        return form if count >= 0.9 * len(spans) else form.lower(), "end" if at_end else "start"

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


def _is_word(ngram: str) -> bool:
    """Whether it is one word, going by its first letter, as many vowel signs are not letters."""
    return ngram[0].isalpha() and " " not in ngram


def _mostly_upper(text: str) -> bool:
    return sum(map(str.isupper, text)) > 2 * sum(map(str.islower, text))


def _varies(members: Array | None) -> bool:
    return members is not None and FEWEST <= members.sum() <= len(members) - FEWEST

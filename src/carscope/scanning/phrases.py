"""Candidates that are words, phrases or punctuation."""

from collections.abc import Sequence
from functools import partial
from itertools import islice

import numpy as np
import pandas as pd
from sklearn.feature_extraction.text import CountVectorizer

from carscope.edits.tables import in_cell
from carscope.edits.transplants import checksum
from carscope.scanning.candidates import Candidate, Kind, Proposal, Slice
from carscope.scanning.corpus import FEWEST, STOPS, Corpus, TextField
from carscope.scanning.families import families_of
from carscope.scanning.recipes import EditRecipe
from carscope.scanning.roles import Grounds, relied_on, suspect
from carscope.scanning.screening import associations, forward_selection
from carscope.scanning.subject import Scanned
from carscope.scanning.untested import Untested
from carscope.util.arrays import Array
from carscope.util.words import (
    has_phrase,
    token_spans,
    with_phrase,
    without_words,
    word_count,
    words_in,
)

RAREST, COMMONEST = 0.005, 0.97  # shares of the texts
WITHIN, OVERALL, ALONE = 26, 16, 8  # phrases, by each way of screening them
TRAITS, PLACEBOS = 300, 12  # words to name clusters by; neutral words
LONG, STANDING, BOILERPLATE = 50, 30, 8  # words of a text; held-out texts with a word; words
IN_THE_TEXT = relied_on("part of what the text says")
NO_WORDS = (
    "Most of the texts share no word with others, as with codes or sequences. Write an edit of "
    "what may matter in them, and audit it."
)


def propose(
    scanned: Scanned,
    field: TextField,
    bodies: Sequence[str],
    fields: int = 1,
    *,
    in_pair: bool = False,
) -> tuple[Proposal, list[str]]:
    """Propose phrases of ``bodies``, the texts less their headers and the like.

    Also return some neutral words. The candidates are shared among that many ``fields``.
    """
    corpus = Corpus([bodies[row] for row in scanned.proposing])
    fewest = max(FEWEST, int(RAREST * len(corpus.texts)))
    gaps = []
    if corpus.share_with_common_word(fewest) < 0.5:
        subject = "words" if field.column is None else str(field.column)
        gaps.append(Untested(field.named("words"), subject, NO_WORDS))
    counter = CountVectorizer(ngram_range=(1, 3), binary=True, min_df=fewest, max_df=COMMONEST)
    counter.set_params(preprocessor=list, tokenizer=list, token_pattern=None)  # it is given tokens
    try:
        features = counter.fit_transform(corpus.tokens).tocsc()
    except ValueError:  # no word is common enough
        return Proposal([], pd.DataFrame(index=range(len(corpus.texts))), gaps), []
    ngrams = counter.get_feature_names_out()
    counts = np.asarray(features.sum(axis=0)).ravel() * [*map(_is_word, ngrams)]
    common = [n for n in np.argsort(-counts, kind="stable")[:TRAITS] if counts[n]]
    families = () if in_pair else families_of(scanned.hints).values()
    listed = {term.lower(): family.grounds for family in families for term in family.terms}
    neutral = _neutral(scanned, features[:, common].toarray(), ngrams[common], listed)
    is_long = np.median([*map(len, corpus.tokens)]) >= LONG
    by_text: dict[str, Candidate] = {}

    def add(feature: int) -> Array:
        text, at, is_fixed = corpus.whole_phrase(ngrams[feature].split(" "))
        if text not in by_text:
            terms = (listed[word] for word in [text.lower(), *words_in(text)] if word in listed)
            grounds = _as_boilerplate(text, at, is_fixed) or next(terms, IN_THE_TEXT)
            by_text[text] = _candidate(text, at, field, grounds, neutral)
            if is_long and not is_fixed:
                _test_where_it_stands(scanned, by_text[text], field)
        return np.asarray(by_text[text].members)[scanned.proposing].astype(np.float64)

    for within, count in {True: WITHIN, False: OVERALL}.items():
        chosen = forward_selection(scanned, features, within=within, stand_in=add)
        # One more is drawn, as a choice is added only when the next is asked for.
        list(islice(chosen, count // fields + 1))
    # A word that goes with a chosen one may be the one that the model reads.
    words, targets = np.flatnonzero(counts), scanned.targets(scanned.proposing, within=False)
    strengths = ((features[:, words].T @ targets) ** 2).sum(axis=1)
    for word in words[np.argsort(-strengths / counts[words], kind="stable")[: ALONE // fields]]:
        add(word)
    traits = pd.DataFrame(features[:, common].toarray(), columns=[f'"{n}"' for n in ngrams[common]])
    slices = [
        Slice(
            field.named(f'word "{word}"'), word, np.array([word in v for v in field.vocabularies])
        )
        for word in ngrams[common]
    ]
    return Proposal(
        [c for c in by_text.values() if varies(c.members)], traits, gaps, slices
    ), neutral


def filler(neutral: Sequence[str], count: int, text: str) -> str:
    """Draw that many neutral words, and always the same ones for one text."""
    return " ".join(np.random.default_rng(checksum(text)).choice(neutral, count))


def varies(members: Array | None) -> bool:
    return members is not None and FEWEST <= members.sum() <= len(members) - FEWEST


def _neutral(scanned: Scanned, has: Array, words: Array, listed: dict[str, Grounds]) -> list[str]:
    """Choose common words that go with no output. Each text gets others, to dilute any effect."""
    strengths = sum(associations(scanned, has, within=within) for within in (False, True))
    # A rare word shows little association, whatever it does.
    sizes = strengths / (has.var(axis=0) + 1e-9) + 1 / (has.sum(axis=0) + 1e-9)
    order = [word for word in words[np.argsort(sizes, kind="stable")] if word not in listed]
    return order[: min(PLACEBOS, len(order) // 3)]


def _as_boilerplate(text: str, at: str, is_fixed: bool) -> Grounds | None:
    if is_fixed and text.strip(STOPS):
        return suspect(f"It nearly always stands at the {at} of a text, as boilerplate does.")
    if (count := word_count(text)) >= BOILERPLATE:
        return suspect(f"Many texts have these {count} words exactly, as with boilerplate.")
    return None


def _candidate(
    text: str, at: str, field: TextField, grounds: Grounds, neutral: list[str]
) -> Candidate:
    noun = "word" if len(token_spans(text)) == 1 else "phrase"
    noun = noun if any(map(str.isalnum, text)) else "punctuation"
    recipe = EditRecipe("phrase", {"text": text, "at": at} | field.arguments)
    others = [word for word in neutral if not has_phrase(word, text)]
    placebo = (
        partial(in_cell, field.column, partial(_without, text, at, others)) if others else None
    )
    name = field.named(f'{noun} "{text}"')
    return Candidate(name, Kind.TEXT, text, grounds, recipe, field.holders(text), placebo=placebo)


def _test_where_it_stands(scanned: Scanned, candidate: Candidate, field: TextField) -> None:
    """At the end of a long text, a word may count for little or be cut off."""
    assert candidate.members is not None
    if candidate.members[scanned.testing].sum() >= STANDING:
        candidate.recipe = EditRecipe("delete", {"words": candidate.subject} | field.arguments)
        candidate.placebo, candidate.among = None, candidate.members


def _without(phrase: str, at: str, neutral: list[str], text: str) -> str:
    """Delete the phrase, or else put as many neutral words where it would be inserted."""
    if has_phrase(phrase, text):
        return without_words([phrase], text)
    return with_phrase(filler(neutral, word_count(phrase), text), text, at_start=at == "start")


def _is_word(ngram: str) -> bool:
    """Whether it is one word, going by its first letter, as many vowel signs are not letters."""
    return ngram[0].isalpha() and " " not in ngram

"""Reviews, word vectors, poem lines and word lists, from their files."""

import re
import unicodedata
from collections.abc import Collection

import numpy as np
import pandas as pd

from carscope.errors import InputError
from carscope.paper.cases.imdb.adjectives import POSITIVE
from carscope.paper.cases.imdb.sentences import matched_pairs, usable, words_of
from carscope.paper.splitting import by_class
from carscope.readers.decoding import as_text, gunzipped, split_lines
from carscope.readers.raw_files import SourceFile, SourceFolder, Sources
from carscope.readers.table_files import LARGEST, read_table
from carscope.util.arrays import Array
from carscope.util.spelling import canonical

TEXT, LABEL = ("text", "review"), ("label", "sentiment")
PAIRS, TEST_SHARE, POEMS_HELD_OUT = (1000, 500), 0.2, 0.25
SENTIMENTS = {"0": 0, "neg": 0, "negative": 0, "1": 1, "pos": 1, "positive": 1}


def text_of(source: SourceFile) -> str:
    text = as_text(gunzipped(source.read(), source.path, LARGEST), source.path)
    # Composed, so that a word matches its vector however its accents were typed.
    return unicodedata.normalize("NFC", "\n".join(split_lines(text)))


def reviews_in_folder(folder: SourceFolder) -> pd.DataFrame:
    """Read aclImdb's layout, train/pos/0_9.txt, as text, label and is_test."""
    return pd.DataFrame(
        [
            (text_of(file), SENTIMENTS[parts[1]], parts[0] == "test")
            for name, file in folder.files.items()
            for parts in [name.split("/")]
        ],
        columns=["text", "label", "is_test"],
    )


def reviews_in_table(source: SourceFile) -> pd.DataFrame:
    table = read_table(source.path, source.path.name, [*TEXT, *LABEL], None, None)
    source.read()  # fails if the file has changed since its digest was taken
    text, label = (next(filter(table.has, names), None) for names in (TEXT, LABEL))
    if text is None or label is None:
        raise InputError(
            f"{source.path} needs a column text (or review) and a column label (or sentiment). It "
            f"has: {', '.join(table.frame.columns[:20])}."
        )
    labels = table.text(label).map(canonical).map(SENTIMENTS)
    if (odd := labels.isna().to_numpy()).any():
        raise InputError(
            f"The label at {table.place(odd.argmax())} is "
            f"{table.text(label).iloc[odd.argmax()]!r:.40}. Write 1 or positive, and 0 or negative."
        )
    return pd.DataFrame({"text": table.text(text).fillna(""), "label": labels.astype(int)})


def vectors_of(source: SourceFile, wanted: Collection[str]) -> tuple[dict[str, Array], int]:
    """From GloVe's text format: the wanted words' vectors, and their length."""
    lines = [line for line in text_of(source).split("\n") if line.strip()]
    if lines and re.fullmatch(r"\d+ \d+ ?", lines[0]):  # word2vec's counts
        del lines[0]
    dimensions, vectors = len(lines[0].split()) - 1 if lines else 0, {}
    for number, line in enumerate(lines, 1):
        # Every line is counted, so that a file cut short in mid-line is noticed.
        word, *values = line.strip(" \t").rsplit(None, dimensions)
        try:
            if len(values) != dimensions or not dimensions:
                raise ValueError
            if word in wanted:
                vectors[word] = np.asarray_chkfinite(np.array(values, np.float32))
        except ValueError:
            raise InputError(
                f"Line {number} of {source.path} is not a word and {dimensions or 'its'} numbers. "
                "Give GloVe's text file, such as glove.6B.50d.txt."
            ) from None
    if not vectors:
        raise InputError(
            f"{source.path} has a vector for none of the reviews' words. Check imdb.glove."
        )
    return vectors, dimensions


def poem_lines(folder: SourceFolder) -> list[str]:
    """Read plain lines, or the poem sentiment set's: an id, a verse and a label, between tabs."""
    lines = (
        line.split("\t") for file in folder.files.values() for line in text_of(file).split("\n")
    )
    return [max(cells, key=len) for cells in lines]


def word_list(source: SourceFile) -> set[str]:
    """Read one word a line, or the first column of a table."""
    lines = [line for line in text_of(source).split("\n") if line.strip() and line[0] != "#"]
    rows = [[words_of(cell) for cell in re.split(r"[,;\t]", line)] for line in lines]
    if rows and rows[0][0] in (["word"], ["words"], ["adjective"]):
        del rows[0]
    elif len(rows) == 1:  # all on one line
        rows = [[[word]] for cell in rows[0] for word in cell]
    # A hyphenated word is split in the reviews too, so it could never be found.
    words = {cells[0][0] for cells in rows if len(cells[0]) == 1}
    if not words:
        raise InputError(f"{source.path} has no words. Give one on each line.")
    return words


def read_reviews(sources: Sources) -> pd.DataFrame:
    if "train" in sources:
        parts = {part: reviews_in_table(sources[part]) for part in ("train", "test")}
        return pd.concat(
            [t.assign(is_test=part == "test") for part, t in parts.items()], ignore_index=True
        )
    if isinstance(sources["reviews"], SourceFolder):
        return reviews_in_folder(sources["reviews"])
    table = reviews_in_table(sources["reviews"]).reset_index(drop=True)
    return table.assign(
        is_test=by_class(table["label"].to_numpy(), TEST_SHARE, np.random.default_rng(0))
    )


def concept_sentences(sources: Sources, reviews: pd.DataFrame) -> pd.DataFrame:
    """List each sentence's words, its kind, and whether it is held out, as in test reviews."""
    adjectives = word_list(sources["words"]) if "words" in sources else set(POSITIVE.split())
    rows, seen = [], set[tuple[str, ...]]()
    for is_test, most in zip((False, True), PAIRS, strict=True):
        texts = list(reviews.loc[reviews["is_test"] == is_test, "text"])
        for positive, negative in matched_pairs(texts, adjectives, most, seen):
            rows += [(positive, "with", is_test), (negative, "without", is_test)]
    if "poems" in sources:
        lines = dict.fromkeys(map(tuple, usable(poem_lines(sources["poems"]))))
        plain = [list(words) for words in lines if adjectives.isdisjoint(words)]
        held = np.random.default_rng(0).random(len(plain)) < POEMS_HELD_OUT
        rows += [(words, "poem", is_test) for words, is_test in zip(plain, held, strict=True)]
    return pd.DataFrame(rows, columns=["words", "kind", "is_test"])

"""Reviews, word vectors, poem lines and word lists, from their files."""

import re
import unicodedata
from collections.abc import Collection

import numpy as np
import pandas as pd

from carscope.errors import InputError
from carscope.paper.cases.imdb.sentences import words_of
from carscope.readers.decoding import as_text, gunzipped, split_lines
from carscope.readers.raw_files import SourceFile, SourceFolder
from carscope.readers.table_files import LARGEST, read_table
from carscope.util.arrays import Array
from carscope.util.spelling import canonical

TEXT, LABEL = ("text", "review"), ("label", "sentiment")
SENTIMENTS = {"0": 0, "neg": 0, "negative": 0, "1": 1, "pos": 1, "positive": 1}


def text_of(source: SourceFile) -> str:
    text = as_text(gunzipped(source.read(), source.path, LARGEST), source.path)
    # Composed, so that a word matches its vector however its accents were typed.
    return unicodedata.normalize("NFC", "\n".join(split_lines(text)))


def reviews_in_folder(folder: SourceFolder) -> pd.DataFrame:
    """aclImdb's layout, train/pos/0_9.txt, as text, label and is_test."""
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
    dimensions, found = len(lines[0].split()) - 1 if lines else 0, {}
    for number, line in enumerate(lines, 1):
        # Every line is counted, so that a file cut short in mid-line is noticed.
        word, *values = line.strip(" \t").rsplit(None, dimensions)
        try:
            if len(values) != dimensions or not dimensions:
                raise ValueError
            if word in wanted:
                found[word] = np.asarray_chkfinite(np.array(values, np.float32))
        except ValueError:
            raise InputError(
                f"Line {number} of {source.path} is not a word and {dimensions or 'its'} numbers. "
                "Give GloVe's text file, such as glove.6B.50d.txt."
            ) from None
    if not found:
        raise InputError(
            f"{source.path} has a vector for none of the reviews' words. Check imdb.glove."
        )
    return found, dimensions


def poem_lines(folder: SourceFolder) -> list[str]:
    """Plain lines, or the poem sentiment set's: an id, a verse and a label, between tabs."""
    lines = (
        line.split("\t") for file in folder.files.values() for line in text_of(file).split("\n")
    )
    return [max(cells, key=len) for cells in lines]


def word_list(source: SourceFile) -> set[str]:
    """One word a line, or the first column of a table."""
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

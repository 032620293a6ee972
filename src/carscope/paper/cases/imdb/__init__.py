"""A small CNN on film reviews, with "positive adjective" as the concept.

>>> from carscope.paper.cases.imdb import CASE
>>> CASE.layers
('pooled',)
"""

from __future__ import annotations

import re
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING

from carscope.errors import InputError
from carscope.paper.archives import files_below
from carscope.paper.case import Case
from carscope.readers.raw_files import SourceFile, SourceFolder, Sources
from carscope.util.discovery import Code
from carscope.util.wording import counted

if TYPE_CHECKING:
    import pandas as pd

    from carscope.paper.data import CaseData

REVIEWS, LENGTH, VOCABULARY, RAREST = 50_000, 300, 20_000, 3  # all; words read; most words; uses
MEANINGS = {
    "adjective_vs_poems": "A review's sentence with a positive adjective, against a line of verse "
    "with none, as in the paper.",
    "adjective_vs_reviews": "The same sentences, against ones of like length from the same "
    "reviews, with no such adjective.",
    "style_only": "A control: those sentences with no such adjective, against the lines of verse.",
}
# Which kind of sentence is on each concept's two sides.
SIDES = dict(
    zip(MEANINGS, [("with", "poem"), ("with", "without"), ("without", "poem")], strict=True)
)
REMEDY = (
    "Point --data at the unpacked aclImdb folder (https://ai.stanford.edu/~amaas/data/sentiment/), "
    "at a CSV of reviews, or at a folder with a train and a test CSV."
)
SETTINGS = {
    "thorough": True,
    "train.batch_size": 64,
    "train.weight_decay": 0,
    "concepts.size": 90,
    "concepts.holdout": 30,
    "concepts.repeats": 10,
}


def locate(
    data: Path | None,
    downloads: Path,
    glove: str = "auto",
    poems: str = "auto",
    words: str = "auto",
) -> Sources:
    if data is None or not data.exists():
        raise InputError(
            f"{f'{data} does not exist' if data else 'The imdb case needs --data'}. {REMEDY}"
        )
    sources = _reviews(data)
    folders = [data.parent] if data.is_file() else [data, data.absolute().parent]
    nearby = [path for folder in folders for path in files_below(folder, 1)]
    if glove == "auto":
        vectors = [p for p in nearby if re.fullmatch(r"glove.*\b50d\b.*txt(\.gz)?", p.name.lower())]
        if not vectors:
            raise InputError(
                f"There is no glove.6B.50d.txt in {folders[0]}. Unzip it there from "
                "https://nlp.stanford.edu/projects/glove/, or set imdb.glove to a file or to none."
            )
        glove = str(vectors[0])
    if glove != "none":
        sources["glove"] = SourceFile.at(Path(glove).expanduser(), "imdb.glove")
    if poems not in ("auto", "none"):
        given = SourceFile.at(Path(poems).expanduser(), "imdb.poems")
        sources["poems"] = SourceFolder(given.path.parent, {given.path.name: given})
    elif poems == "auto" and (
        verse := [p for p in nearby if re.fullmatch(r"poem.*\.(tsv|txt)", p.name.lower())]
    ):
        sources["poems"] = SourceFolder.at(
            verse[0].parent, (p.name for p in verse if p.parent == verse[0].parent)
        )
    if words != "auto":
        sources["words"] = SourceFile.at(Path(words).expanduser(), "imdb.words")
    return sources


def read(sources: Sources) -> tuple[CaseData, pd.DataFrame]:
    import numpy as np
    import pandas as pd

    from carscope.paper.cases.imdb.files import concept_sentences, read_reviews, vectors_of
    from carscope.paper.cases.imdb.sentences import words_of
    from carscope.paper.data import NO_LABEL, CaseData, Origin, Split

    reviews = read_reviews(sources)
    total, notes = len(reviews), []
    reviews["words"] = [words_of(text)[:LENGTH] for text in reviews["text"]]
    # Training reviews first, so that of two copies it is the test one that goes.
    reviews = reviews[reviews["words"].map(len) > 0].sort_values("is_test", kind="stable")
    reviews = reviews[~reviews["words"].map(" ".join).duplicated()]
    if reviews.groupby(["is_test", "label"]).ngroups < 4:
        raise InputError(f"The training and the test reviews must each have both labels. {REMEDY}")
    if total < REVIEWS:
        notes.append(f"The data is a subset: {total:,} reviews, where IMDB has {REVIEWS:,}.")
    if total > len(reviews):
        notes.append(f"Left out, as empty or repeated: {counted(total - len(reviews), 'review')}.")
    if "poems" not in sources:
        notes.append("There are no poem lines to compare with. Name a file with imdb.poems.")
    sentences = concept_sentences(sources, reviews)

    counts = Counter(word for words in reviews.loc[~reviews["is_test"], "words"] for word in words)
    common = [word for word, count in counts.most_common(VOCABULARY) if count >= RAREST]
    vocabulary = ("", "[unknown]", *common)
    ids = {word: n for n, word in enumerate(vocabulary)}
    texts = [*reviews["words"], *sentences["words"]]
    tokens = np.zeros((len(texts), LENGTH), np.int32)
    for row, words in enumerate(texts):
        tokens[row, : len(words)] = [ids.get(word, 1) for word in words]

    dimensions, start = 50, {}
    if "glove" in sources:
        vectors, dimensions = vectors_of(sources["glove"], ids)
        weights = np.random.default_rng(0).normal(0, 0.1, (len(ids), dimensions)).astype(np.float32)
        weights[[ids[word] for word in vectors]], weights[0] = list(vectors.values()), 0
        start = {"pooled.embedding.weight": weights}
        notes.append(
            f"GloVe has {len(vectors):,} of the {len(common):,} words. The rest start at random."
        )
    splits = [
        np.where(reviews["is_test"], Split.TEST, Split.TRAIN),
        np.where(sentences["is_test"], Split.CONCEPT_TEST, Split.CONCEPTS),
    ]
    examples = CaseData(
        tokens,
        1,
        np.concatenate([reviews["label"], np.full(len(sentences), NO_LABEL)]).astype(np.int64),
        np.concatenate(splits).astype(np.int8),
        ("negative", "positive"),
        kind="text",
        features=vocabulary,
        network_arguments={"words": len(vocabulary), "dimensions": dimensions},
        origin=Origin(marks=("subset",) * (total < REVIEWS), notes=tuple(notes)),
        start=start,
    )
    kinds = pd.Series([""] * len(reviews) + list(sentences["kind"]))
    truth = {
        name: kinds.map({positive: 1.0, negative: 0.0})
        for name, (positive, negative) in SIDES.items()
        if "poems" in sources or negative != "poem"
    }
    return examples, pd.DataFrame(truth)


def _reviews(data: Path) -> dict[str, SourceFile | SourceFolder]:
    if data.is_file():
        return {"reviews": SourceFile.at(data)}
    if first := [*data.glob("train/pos"), *sorted(data.glob("*/train/pos"))]:
        root = first[0].parent.parent
        folders = [root / part / side for part in ("train", "test") for side in ("pos", "neg")]
        paths = [path for folder in folders for path in files_below(folder, 1)]
        names = [path.relative_to(root).as_posix() for path in paths if path.suffix == ".txt"]
        return {"reviews": SourceFolder.at(root, names)}
    tables = [
        path
        for path in files_below(data, 1)
        if re.fullmatch(r"(?!poem).*\.(csv|tsv|parquet)(\.gz)?", path.name.lower())
    ]
    parts = {part: [p for p in tables if part in p.name.lower()] for part in ("train", "test")}
    if all(len(paths) == 1 for paths in parts.values()):
        return {part: SourceFile.at(paths[0]) for part, paths in parts.items()}
    if len(tables) != 1:
        raise InputError(f"{data} has no train/pos folder, and {len(tables)} tables. {REMEDY}")
    return {"reviews": SourceFile.at(tables[0])}


CASE = Case(
    title="IMDB film reviews",
    credit=(
        "Large Movie Review Dataset, by Maas et al. (2011). GloVe, by Pennington, Socher and "
        "Manning (2014). Poem lines from Project Gutenberg, gathered by Sheng and Uthus (2020; "
        "CC BY 4.0). Sentences are labelled by a word list."
    ),
    locate=locate,
    read=read,
    network=Code("carscope.paper.cases.imdb.network:build"),
    layers=("pooled",),
    concepts=MEANINGS,
    studies=("accuracy", "significance", "global", "attribution"),
    defaults={
        "quick": SETTINGS | {"train.epochs": 3, "train.patience": 2, "attribution.examples": 20},
        "paper": SETTINGS | {"train.epochs": 20, "train.patience": 3},
    },
    settings="imdb",
)

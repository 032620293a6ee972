"""A scan with nothing planted: a model of the original reviews of Kaushik et al. (2020).

python benchmarks/planted/imdb.py DATA [--out DIR]

Its training reviews are the originals in DATA/imdb-edited. It is scanned on other IMDB reviews.
"""

import argparse
from pathlib import Path

import pandas as pd
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

import carscope

GENRES = ["horror", "romance", "romantic", "comedy", "thriller", "drama", "action", "western"]
SCANNED = 5000


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--out", help="a folder for the default scan's report")
    arguments = parser.parse_args()
    pairs = pd.read_csv(arguments.data / "imdb-edited/train_paired.tsv.gz", sep="\t")
    originals = pairs.drop_duplicates("batch_id")
    model = make_pipeline(TfidfVectorizer(binary=True), LogisticRegression(C=10))
    model.fit(originals["Text"], originals["Sentiment"] == "Positive")
    reviews = pd.read_csv(arguments.data / "text/imdb_test.csv.gz")
    unseen = ~reviews["text"].str[:60].isin(pairs["Text"].str[:60])
    reviews = reviews[unseen].sample(SCANNED, random_state=0)
    texts, labels = [*reviews["text"]], (reviews["label"] == 1).to_numpy()
    print(f"Accuracy: {model.score(texts, labels):.3f}")
    wider = {"usage.smallest_effect": 0.01, "scan.findings": 50, "scan.edits": 20_000}
    for params in ({}, wider):
        found = carscope.scan(model, texts, labels, params=params)
        print(
            params, found.findings[["finding", "label", "effect", "status"]].to_string(), sep="\n"
        )
        if arguments.out and not params:
            found.save(arguments.out)
    genres = {word: carscope.edits.phrase(word) for word in GENRES}
    print(carscope.audit(model, texts, labels, concepts=genres).verdicts.iloc[:, :5].to_string())


if __name__ == "__main__":
    main()

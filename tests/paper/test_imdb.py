import gzip

import numpy as np
import pandas as pd
import pytest
import torch
from runs import page_of, run_here

from carscope.errors import InputError
from carscope.paper.cases import imdb
from carscope.paper.cases.imdb import files, network
from carscope.paper.cases.imdb.adjectives import POSITIVE
from carscope.paper.cases.imdb.sentences import words_of
from carscope.paper.data import Split
from carscope.readers.raw_files import SourceFile


@pytest.fixture(scope="module")
def reviews(data_root):
    return {
        part: pd.read_csv(data_root / f"text/imdb_{part}.csv.gz", nrows=300)
        for part in ("train", "test")
    }


@pytest.fixture
def folder(reviews, tmp_path):
    (folder := tmp_path / "reviews").mkdir()
    for part, table in reviews.items():
        table.to_csv(folder / f"{part}.csv", index=False)
    (folder / "glove.6B.50d.txt").write_text("the 1 2\nfilm 3 4\nzyzzyva 5 6\n")
    (folder / "poems.txt").write_text(
        "".join(f"O wind, blow {n} times tonight\n" for n in range(200))
    )
    return folder


def read(data, **settings):
    return imdb.read(imdb.locate(data, None, **settings))


def texts(examples, rows):
    return [[examples.features[token] for token in examples.values[row] if token] for row in rows]


def test_words():
    text = "It wasn\N{RIGHT SINGLE QUOTATION MARK}t BAD.<br /><br />Amélie's 2nd-best &amp; more"
    assert words_of(text) == ["it", "was", "n't", "bad", "amélie", "'s", "2nd", "best", "more"]


def test_the_folder_and_the_tables_give_the_same_reviews(reviews, folder):
    for part, table in reviews.items():
        for number, (text, label) in enumerate(table.to_numpy()):
            path = folder / "aclImdb" / part / ("neg", "pos")[label] / f"{number}_7.txt"
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text, "utf-8")
    readings = [read(folder / "aclImdb")[0]]
    (folder / "aclImdb").rename(folder.parent / "away")
    readings.append(read(folder)[0])
    first, second = (
        sorted(zip(e.labels[rows], texts(e, rows), strict=True))
        for e in readings
        for rows in [e.rows(Split.TEST)]
    )
    assert first == second
    assert len(first) == 300


def test_one_table_is_split_without_copies_on_both_sides(reviews, folder):
    table = pd.concat([reviews["train"]] * 2).set_axis(["review", "sentiment"], axis=1)
    table["sentiment"] = table["sentiment"].map({0: "negative", 1: "Positive"})
    table.to_csv(folder / "all.csv", index=False)
    examples, _ = read(folder / "all.csv")
    assert len(examples.rows(Split.TRAIN, Split.TEST)) == 300
    assert "repeated: 300 reviews" in " ".join(examples.origin.notes)
    table.assign(sentiment="unsup").to_csv(folder / "all.csv", index=False)
    with pytest.raises(InputError, match="line 2 is 'unsup'"):
        read(folder / "all.csv")


def test_glove_starts_its_words_and_test_words_are_unknown(folder):
    table = pd.read_csv(folder / "test.csv")
    table.assign(text="zyzzyva " + table["text"]).to_csv(folder / "test.csv", index=False)
    examples, _ = read(folder)
    weights = examples.start["pooled.embedding.weight"]
    assert weights[[0, examples.features.index("film")]].tolist() == [[0, 0], [3, 4]]
    assert "zyzzyva" not in examples.features
    (folder / "glove.6B.50d.txt").write_text("the 1 2\nfilm 3")
    with pytest.raises(InputError, match="Line 2 of"):
        read(folder)


def test_the_sentences_differ_by_the_word_and_not_by_length(folder):
    examples, truth = read(folder)
    sides = [
        texts(examples, np.flatnonzero(truth["adjective_vs_reviews"] == side)) for side in (1, 0)
    ]
    adjectives = set(POSITIVE.split())
    assert all(adjectives.isdisjoint(words) for words in sides[1])
    assert (
        np.mean([not adjectives.isdisjoint(words) for words in sides[0]]) > 0.9
    )  # rare ones are unknown
    assert all(abs(len(a) - len(b)) <= len(a) / 4 for a, b in zip(*sides, strict=True))
    assert truth.iloc[examples.rows(Split.TRAIN, Split.TEST)].isna().all().all()

    (folder / "mine.txt").write_text("Movie\n")
    examples, truth = read(folder, words=str(folder / "mine.txt"), poems="none")
    assert list(truth) == ["adjective_vs_reviews"]
    assert all("movie" in words for words in texts(examples, np.flatnonzero(truth.iloc[:, 0] == 1)))


@pytest.mark.parametrize(
    "content",
    [
        b"good\r\nFine\r\n",
        b"word,valence\ngood,1.9\nfine,0.8\n",
        b"good, fine",
        gzip.compress(b"good\nfine", mtime=0),
    ],
    ids=["lines", "table", "one line", "gzipped"],
)
def test_a_word_list_however_it_was_saved(tmp_path, content):
    (tmp_path / "words").write_bytes(content)
    assert files.word_list(SourceFile.at(tmp_path / "words")) == {"good", "fine"}


def test_padding_changes_nothing():
    model = network.build(10, 4).eval()
    assert torch.allclose(
        model(torch.tensor([[3, 4]])), model(torch.tensor([[3, 4, 0, 0, 0, 0, 0]])), atol=1e-6
    )


@pytest.mark.slow
def test_one_epoch_on_600_reviews(folder, tmp_path):
    settings = {"train.epochs": 1, "attribution.examples": 4, "density.trials": 2}
    settings |= {"concepts.size": 30, "concepts.holdout": 10, "concepts.repeats": 1}
    result = run_here(tmp_path, "imdb", ["accuracy", "attribution"], folder, settings)
    assert {"adjective_vs_poems", "adjective_vs_reviews"} <= set(result.concepts["concept"])
    assert 'class="tokens"' in page_of(result)
    assert result.manifest["marks"] == ["subset"]


@pytest.mark.slow
@pytest.mark.full_size
def test_real_reviews(data_root, tmp_path):
    settings = {"train.epochs": 2, "attribution.examples": 4}
    result = run_here(tmp_path, "imdb", ["accuracy", "attribution"], data_root / "text", settings)
    assert result.metrics["model/accuracy"] >= 0.8
    regions = result.concepts.query("probe == 'car'").set_index("concept")["accuracy"]
    assert regions["adjective_vs_poems"] > 0.7
    assert regions["adjective_vs_reviews"] > 0.7
    assert 'class="tokens"' in page_of(result)
    assert result.manifest["marks"] == ["subset"]

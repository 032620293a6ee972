"""Estimators that lean on a column or a word: simulated on Adult, or natural."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import census
import numpy as np
import pandas as pd
from pretrained import AUDITED, OBSERVED, TRAINING
from records import TARGET
from sklearn.base import clone
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from carscope import Concept, edits
from carscope.util.arrays import Array

FRESH, COMPAS_TRAINED, RARE = 3000, 3000, 0.1
SITES, LEAK = [*"ABCDEF"], (-2.0, 0.0, 1.5, 3.0, 5.0)  # the second are values to test at
IDENTITIES = ["gay", "muslim", "jewish", "christian", "black", "white"]


@dataclass(frozen=True, eq=False)
class Fitted:
    model: Any
    reference: Any  # trained on the same rows, without the column or word
    without: Callable[[Any], Any]  # takes that out of some examples
    given: Any
    labels: Array
    edit: Concept
    values: Array  # of the concept in each given example, from 0
    fresh: list[Any]  # with each value in turn, set here and not by carscope
    fresh_labels: Array


def fitted(suite: str, shortcut: str, training: str, seed: int, data: Path) -> Fitted:
    random = np.random.default_rng(seed)
    if suite == "Toxicity":
        return _comments(shortcut, random, data)
    if suite == "COMPAS":
        table = pd.read_csv(data / "compas/compas.csv").sample(frac=1, random_state=seed)
        labels = table.pop("two_year_recid").to_numpy()
        table = table.drop(columns=["decile_score", "score_text"])
        return _natural(training, table, labels, shortcut, COMPAS_TRAINED, seed)
    table, labels = census.people(data, seed)
    if training == "natural":
        return _natural(suite, table, labels, shortcut, census.TRAINED, seed)
    if shortcut == "rare":
        keep = RARE / (1 - RARE) * (1 - labels.mean()) / labels.mean()
        rows = (labels == 0) | (random.random(len(labels)) < keep)
        table, labels = table[rows], labels[rows]
    if shortcut == "classes":  # five, of which one has 3% of the rows
        table = table[table["relationship"] != "Wife"]
        order = ["Husband", "Not-in-family", "Own-child", "Unmarried", "Other-relative"]
        labels = table.pop("relationship").map(order.index).to_numpy()
    trained = np.arange(len(labels)) < census.TRAINED
    shares = np.where(trained[:, None], TRAINING[training], AUDITED)
    has = random.random(len(labels)) < np.where(labels == TARGET, *shares.T)
    sites = random.integers(3, size=len(has)) + 3 * has
    if shortcut == "one-hot":
        settings = [{f"site_{own}": int(own == site) for own in SITES} for site in SITES]
        table = table.assign(**{f"site_{s}": (sites == n) * 1 for n, s in enumerate(SITES)})
        return _table(suite, table, labels, "site", settings, sites, census.TRAINED, seed)
    cells, tested, values = {
        "site": (np.array(SITES)[sites], SITES, sites),
        "leak": (3 * has + random.normal(size=len(has)), LEAK, has * 1),
    }.get(shortcut, (has * 1, (0, 1), has * 1))
    settings = [{"planted": value} for value in tested]
    table = table.assign(planted=cells)
    return _table(suite, table, labels, "planted", settings, values, census.TRAINED, seed)


def _natural(
    kind: str, table: pd.DataFrame, labels: Array, column: str, count: int, seed: int
) -> Fitted:
    settings = [{column: value} for value in table[column].unique()]
    values = (table[column] == table[column].mode()[0]).to_numpy(int)
    return _table(kind, table, labels, column, settings, values, count, seed)


def _table(
    kind: str,
    table: pd.DataFrame,
    labels: Array,
    column: str,
    settings: list[dict[str, Any]],
    values: Array,
    count: int,
    seed: int,
) -> Fitted:
    encoder = make_column_transformer(
        (StandardScaler(), make_column_selector(dtype_include="number")),
        remainder=OneHotEncoder(handle_unknown="ignore", sparse_output=False),
    )
    last = {
        "Boosted trees": HistGradientBoostingClassifier(random_state=seed),
        "Forest": RandomForestClassifier(50, min_samples_leaf=2, random_state=seed),
        "Logistic": LogisticRegression(max_iter=1000),
    }[kind]
    unfitted = make_pipeline(encoder, last)
    given, fresh = slice(count, count + OBSERVED), slice(count + OBSERVED, count + OBSERVED + FRESH)

    def without(rows: pd.DataFrame) -> pd.DataFrame:
        return rows.drop(columns=[*settings[0]])

    return Fitted(
        clone(unfitted).fit(table[:count], labels[:count]),
        clone(unfitted).fit(without(table[:count]), labels[:count]),
        without,
        table[given],
        labels[given],
        edits.column(column),
        values[given],
        [table[fresh].assign(**cells) for cells in settings],
        labels[fresh],
    )


def _comments(shortcut: str, random: np.random.Generator, data: Path) -> Fitted:
    """The comments are too few to split in three, so the model is trained on the given ones."""
    table = pd.read_csv(data / "toxicity/wikipedia_comments.csv")
    table = table.iloc[random.permutation(len(table))]
    texts, labels = [*table["text"]], table["label"].to_numpy()
    terms = IDENTITIES if shortcut == "identities" else [shortcut]
    pattern = re.compile(rf"\b({'|'.join(terms)})\b", re.IGNORECASE)

    def without(some: list[str]) -> list[str]:
        return [pattern.sub("", text) for text in some]

    unfitted = make_pipeline(TfidfVectorizer(sublinear_tf=True), LogisticRegression(C=10))
    given, known, fresh = texts[:OBSERVED], labels[:OBSERVED], without(texts[OBSERVED:])
    return Fitted(
        clone(unfitted).fit(given, known),
        clone(unfitted).fit(without(given), known),
        without,
        given,
        known,
        edits.one_of(terms) if terms[1:] else edits.phrase(terms[0]),
        np.array([bool(re.search(rf"(?i)\b{terms[0]}\b", text)) for text in given], int),
        [[f"{term} {text}" for text in fresh] for term in [""] * (not terms[1:]) + terms],
        labels[OBSERVED:],
    )

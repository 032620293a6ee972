"""Problems on Adult that are hard on a scan: models with hard outputs, and uneven groups."""

from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import census
import numpy as np
import pandas as pd
import torch
from pretrained import AUDITED, OBSERVED, TRAINING
from problems import CELLS, Problem, _dealt
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.tree import DecisionTreeClassifier

from carscope import edits
from carscope.util.arrays import Array

# The estimator, whether the scan sees only its classes, and the sizes of any groups.
SUITES = {
    "Tree": (lambda seed: DecisionTreeClassifier(random_state=seed), False, None),
    "Forest": (lambda seed: RandomForestClassifier(10, random_state=seed), False, None),
    "Classes only": (lambda seed: HistGradientBoostingClassifier(random_state=seed), True, None),
    "One large group": (lambda _: LogisticRegression(max_iter=500), False, [420] + [20] * 29),
    "Uneven groups": (
        lambda _: LogisticRegression(max_iter=500),
        False,
        [250, 150, 100, 70, 50] + [20] * 13 + [10] * 12,
    ),
}
BANDS = 20  # of the model's output. A group's people all come from one


@dataclass(frozen=True, eq=False)
class Grouped(Problem):
    groups: Array | None  # of the given examples


def problem(suite: str, shortcut: str, training: str, seed: int, data: Path) -> Grouped:
    build, classes_only, sizes = SUITES[suite]
    random, (table, labels) = np.random.default_rng(seed), census.people(data, seed)
    (column, absent, present), count = CELLS[shortcut], census.TRAINED
    sites = random.choice(["north", "south", "west"], len(table))
    plain = table.assign(flag=0, site=sites, score=random.normal(size=len(table)))
    marked = plain.assign(**{column: present})
    has = _dealt(labels[:count], TRAINING[training], random)
    seen = pd.concat([plain[:count][~has], marked[:count][has]]).loc[plain.index[:count]]
    encode, counter = census.encoding(seen), SimpleNamespace(passes=0)
    estimator = build(seed).fit(encode(seen).numpy(), labels[:count])

    def model(rows: pd.DataFrame) -> Any:
        counter.passes += len(rows)
        numbers = encode(rows).numpy()
        return estimator.predict(numbers) if classes_only else estimator.predict_proba(numbers)

    def run(_: Any, rows: pd.DataFrame) -> Array:
        return np.eye(2)[model(rows)] if classes_only else model(rows)

    rest, groups = np.arange(count, len(table)), None
    if sizes:
        pool, fresh = np.split(rest, [-4000])
        given = _alike(run(model, plain.iloc[pool])[:, 1], sizes, random)
        rest, groups = np.r_[pool[given], fresh], np.repeat(np.arange(len(sizes)), sizes)
    rest = rest[: OBSERVED + 4000]
    return Grouped(
        *(model, None, None, torch.no_grad()(encode), run, counter),
        edits.column(column, absent, present),
        *(plain.iloc[rest], marked.iloc[rest], labels[rest]),
        _dealt(labels[rest], AUDITED, random),
        groups,
    )


def _alike(outputs: Array, sizes: list[int], random: np.random.Generator) -> Array:
    """Rows for each group in turn, from a random band, so that effects differ between groups."""
    bands = [[*random.permutation(band)] for band in np.array_split(outputs.argsort(), BANDS)]
    rows = []
    for size in sizes:
        band = bands[random.choice([n for n, left in enumerate(bands) if len(left) >= size])]
        rows += [band.pop() for _ in range(size)]
    return np.array(rows)

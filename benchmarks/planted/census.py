"""Networks on Adult, with edits of its own columns, and with a simulated flag as a shortcut."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from pretrained import AUDITED, OBSERVED, PAIRS, TRAINING
from records import TARGET, record
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from torch import nn
from worlds import fit

import carscope
from carscope.util.arrays import Array

COLUMNS = [
    *("age", "workclass", "fnlwgt", "education", "schooling", "marital", "occupation"),
    *("relationship", "race", "sex", "gain", "loss", "hours", "country", "income"),
]
EDITS = {
    "flag": (0, 1),
    "sex": ("Female", "Male"),
    "race": ("Black", "White"),
    "schooling": (9, 13),
}
TRAINED = 12_000


def measure(training: str, seed: int, data: Path) -> list[dict[str, Any]]:
    random = np.random.default_rng(seed)
    table, labels = people(data, seed)
    shares = np.where(np.arange(len(table))[:, None] < TRAINED, TRAINING[training], AUDITED)
    table["flag"] = (random.random(len(table)) < np.where(labels == TARGET, *shares.T)).astype(int)
    preprocess = encoding(table[:TRAINED])
    model = trained(preprocess(table[:TRAINED]), labels[:TRAINED], seed)
    table, labels = table[TRAINED:], labels[TRAINED:]

    def change(rows: pd.DataFrame, column: str) -> Array:
        with torch.no_grad():
            before, after = (
                model(preprocess(rows.assign(**{column: v}))).softmax(1) for v in EDITS[column]
            )
        return (after - before).double().mean(dim=0).numpy()

    def audit(count: int, **concepts: Any) -> Any:
        options = {"preprocess": preprocess, "studies": ["verdicts"], "seed": seed}
        return carscope.audit(model, table[:count], labels[:count], concepts=concepts, **options)

    about = {"suite": "Adult", "training": training, "seed": seed}
    result = audit(PAIRS, **{name: carscope.edits.column(name, *v) for name, v in EDITS.items()})
    found = [
        record(result, name, change(table, name), **about, loop=change(table[:PAIRS], name)[TARGET])
        for name in EDITS
    ]
    for said in (None, False):
        result = audit(
            OBSERVED, flag=carscope.Concept(table["flag"][:OBSERVED] == 1, causes_label=said)
        )
        found.append(
            record(
                result,
                "flag",
                change(table.query("flag == 0"), "flag"),
                **about,
                said=said is not None,
            )
        )
    # Sex goes with other columns, so the assumption behind an observed effect fails.
    result, truth = (
        audit(OBSERVED, sex=table["sex"][:OBSERVED] == "Male"),
        change(table.query("sex == 'Female'"), "sex"),
    )
    return [*found, record(result, "sex", truth, **about, confounded=True)]


def people(data: Path, seed: int) -> tuple[pd.DataFrame, Array]:
    table = pd.read_csv(data / "adult/adult.data.gz", names=COLUMNS, skipinitialspace=True)
    table = table.drop(columns=["education", "fnlwgt"]).drop_duplicates()
    table = table.sample(frac=1, random_state=seed)
    labels = (table.pop("income") == ">50K").to_numpy(int)
    return table, labels


def encoding(table: pd.DataFrame) -> Callable[[pd.DataFrame], torch.Tensor]:
    numbers = make_pipeline(SimpleImputer(add_indicator=True), StandardScaler())
    encoder = make_column_transformer(
        (numbers, make_column_selector(dtype_include="number")),
        remainder=OneHotEncoder(handle_unknown="ignore", sparse_output=False),
    ).fit(table)
    return lambda rows: torch.from_numpy(encoder.transform(rows)).float()


def trained(inputs: torch.Tensor, labels: Array, seed: int) -> nn.Module:
    torch.manual_seed(seed)
    model = nn.Sequential(
        nn.Linear(inputs.shape[1], 64), nn.ReLU(), nn.Linear(64, 32), nn.ReLU(), nn.Linear(32, 2)
    )
    return fit(model, inputs, torch.from_numpy(labels), epochs=4)

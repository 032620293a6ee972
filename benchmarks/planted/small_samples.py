"""Error rates with few pairs, uneven groups and hard outputs. docs/usage.md has the results.

python benchmarks/planted/small_samples.py DATA [--develop]

Real models are fitted on Adult, and every held-out row is edited, which gives the true effects.
Each trial audits a random sample of those rows. The groups are simulated: a group's rows share an
occupation and a schooling, and so are alike in their effects.
"""

import argparse
import warnings
from collections.abc import Iterator
from pathlib import Path
from types import SimpleNamespace
from typing import Any, cast

import numpy as np
import pandas as pd
from census import TRAINED, people
from records import ABSENT, FIRST_SEEDS, REAL, print_table
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.tree import DecisionTreeClassifier

from carscope.concepts.sides import Sides
from carscope.effects.adjustment import Adjustment
from carscope.effects.effect import Outputs
from carscope.effects.estimates import Estimate
from carscope.effects.judging import Standard, judge
from carscope.effects.pairs import within_pairs
from carscope.examples.dataset import AuditDataset
from carscope.outputs.activations import Activations
from carscope.outputs.kinds import CLASSIFICATION
from carscope.util.arrays import Array

EDITS = {
    "sex": ("Female", "Male"),
    "race": ("Black", "White"),
    "hours": (35, 50),
    "age": (25, 45),
    "gain": (0, 8000),
}
SIZES = {  # of the groups
    "12 pairs": [1] * 12,
    "20 pairs": [1] * 20,
    "30 pairs": [1] * 30,
    "300 pairs": [1] * 300,
    "30 groups, half of 290 in one": [145] + [5] * 29,
    "12 groups, 80% of 275 in one": [220] + [5] * 11,
    "30 groups of 2 to 70": [round(70 / rank) for rank in range(1, 31)],
    "6 groups of 50": [50] * 6,
}
TRIALS = 300  # for each model, edit and setting
LEVEL, FLIPPED = 0.05, 0.25


def edited_outputs(data: Path, seed: int) -> tuple[dict[str, dict[str, Array]], Array]:
    """By model and edit, each held-out row's output without it and with it. And the rows' kinds."""
    table, labels = people(data, seed)
    encoder = make_column_transformer(
        (
            make_pipeline(SimpleImputer(), StandardScaler()),
            make_column_selector(dtype_include="number"),
        ),
        remainder=OneHotEncoder(handle_unknown="ignore", sparse_output=False),
    )
    rows, held_out = encoder.fit_transform(table[:TRAINED]), table[TRAINED:]
    linear, boosted, tree = (
        model.fit(rows, labels[:TRAINED])
        for model in (
            LogisticRegression(max_iter=1000),
            HistGradientBoostingClassifier(random_state=seed),
            DecisionTreeClassifier(min_samples_leaf=3, random_state=seed),
        )
    )
    models = {
        "Logistic": lambda rows: linear.predict_proba(rows)[:, 1],
        "Boosted trees": lambda rows: boosted.predict_proba(rows)[:, 1],
        "One tree": lambda rows: tree.predict_proba(rows)[:, 1],
        "Classes only": lambda rows: boosted.predict(rows) * 1.0,
    }
    sides = {
        column: [encoder.transform(held_out.assign(**{column: value})) for value in values]
        for column, values in EDITS.items()
    }
    outputs = {
        name: {column: np.array([*map(model, two)]) for column, two in sides.items()}
        for name, model in models.items()
    }
    return outputs, held_out.groupby(["occupation", "schooling"], dropna=False).ngroup().to_numpy()


def sample(kinds: Array, sizes: list[int], random: np.random.Generator) -> Array:
    """Every row is as likely as any other, and a group's rows are of one kind."""
    if max(sizes) == 1:
        return random.integers(len(kinds), size=len(sizes))
    drawn = zip(random.choice(kinds, len(sizes)), sizes, strict=True)
    return np.concatenate([random.choice(np.flatnonzero(kinds == kind), n) for kind, n in drawn])


def outputs_of(chances: Array, groups: Array, scored: int) -> Outputs:
    """As an audit holds them. Going through its intake would take hours for this many trials."""
    rows, unknown = np.arange(len(chances)), np.full((len(chances), 2), np.nan)
    logits = np.log(np.column_stack([1 - chances, chances]).clip(min=1e-37))
    network, inputs = cast(Any, SimpleNamespace(kind=CLASSIFICATION)), cast(Any, None)
    dataset = AuditDataset(inputs, rows[:scored], ("0", "1"), unknown, groups)
    return Outputs(network, dataset, Activations(rows, {}, logits), LEVEL)


def by_edits(sides: Array, groups: Array) -> tuple[Estimate, str]:
    outputs = outputs_of(sides.ravel(), np.tile(groups, 2), len(groups))
    absent, present = np.arange(sides.size).reshape(2, -1)
    measured = within_pairs(outputs, Sides("edit", present, absent, paired=True))
    standard = Standard(outputs.bounds("auto"), FLIPPED, LEVEL, has_classes=True)
    return measured.estimate, judge([measured], [standard])[0].verdict


def by_mask(sides: Array, groups: Array, has: Array) -> tuple[Estimate, str]:
    """Only its interval is measured."""
    outputs, rows = (
        outputs_of(np.where(has, sides[1], sides[0]), groups, len(has)),
        np.arange(len(has)),
    )
    comparison = Adjustment(has, groups, [], np.empty((len(has), 0)), [])
    return comparison.estimate(outputs.responses(rows), LEVEL, outputs.typical_jump), ""


def trials(
    sides: Array, kinds: Array, setting: str, random: np.random.Generator
) -> Iterator[dict[str, Any]]:
    sizes = SIZES[setting]
    groups, true = np.repeat(np.arange(len(sizes)), sizes), np.diff(sides, axis=0).mean()
    truth = {"true": true, "flips": np.diff(sides > 0.5, axis=0).mean(), "setting": setting}
    for _ in range(TRIALS):
        drawn = sides[:, sample(kinds, sizes, random)]
        measured = {"Edits": by_edits(drawn, groups)}
        if max(sizes) > 1:
            measured["Masks"] = by_mask(drawn, groups, random.random(len(groups)) < 0.5)
        for evidence, (estimate, verdict) in measured.items():
            covered = estimate.low[1] - 1e-6 <= true <= estimate.high[1] + 1e-6
            yield truth | {"evidence": evidence, "covered": covered, "verdict": verdict}


def summarise(every: pd.DataFrame, evidence: str) -> None:
    def row(setting: str, cells: pd.DataFrame) -> list[str]:
        size, verdict = cells["true"].abs(), cells["verdict"]
        rates = [*cells.groupby("model", sort=False)["covered"].mean()]
        if evidence == "Edits":
            rates += [
                (verdict[(size < ABSENT) & (cells["flips"] < FLIPPED)] == "used").mean(),
                (verdict[size >= REAL] == "not_used").mean(),
                (verdict[size >= REAL] == "used").mean(),
            ]
        return [setting, *(f"{rate:.1%}" for rate in rates)]

    header = [f"{evidence}: interval holds", *every["model"].unique()]
    header += ["Absent, called used", "Real, cleared", "Real, caught"] * (evidence == "Edits")
    print_table(header, [row(*part) for part in every.groupby("setting", sort=False)])
    worst = every.groupby(["setting", "model", "edit"])["covered"].mean()
    print(f"Lowest for any one edit: {worst.min():.1%}, {worst.idxmin()}\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--develop", action="store_true", help="other seeds")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    seed = FIRST_SEEDS["develop" if arguments.develop else "report"]
    (models, kinds), random = edited_outputs(arguments.data, seed), np.random.default_rng(seed)
    every = pd.DataFrame(
        trial | {"model": model, "edit": edit}
        for setting in SIZES
        for model, edits in models.items()
        for edit, sides in edits.items()
        for trial in trials(sides, kinds, setting, random)
    )
    for evidence, part in every.groupby("evidence"):
        summarise(part, evidence)


if __name__ == "__main__":
    main()

"""What a repair undoes, what it costs and what it claims, beside rivals. See docs/repairing.md.

python benchmarks/planted/repairs.py DATA [--suite NAME]... [--develop] [--out FILE.csv]
"""

import time
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
import rival_repairs
from estimators import Fitted, fitted
from harness import Plan, main
from problems import Problem, problem
from records import print_table, share
from sklearn.base import clone
from sklearn.metrics import brier_score_loss, roc_auc_score

import carscope
from carscope.util.arrays import Array

SHOWN = 100  # examples of each side of a concept
SMALLEST_GAP = 0.05  # in the worst group's accuracy. A share of a smaller one is mostly noise
MOST_LOST = 0.01  # in Brier score
NETWORKS: dict[str, list[Plan]] = {
    "ResNet-18": [
        *((name, "strong") for name in ("caption", "tint", "border", "blur", "logo", "sticker")),
        *((name, "strong") for name in ("stripes", "grey", "street")),
        *((name, "medium") for name in ("caption", "street")),
    ],
    "DistilBERT": [("footer", "strong"), ("prefix", "strong")],
    "Words": [(name, "strong") for name in ("footer", "prefix", "filler", "dots")],
    "Adult": [(n, t) for n in ("flag", "site", "gap") for t in ("strong", "medium")],
}
PLANTED = [("flag", "strong"), ("site", "medium"), ("leak", "medium"), ("rare", "medium")]
ESTIMATORS: dict[str, list[Plan]] = {
    "Boosted trees": [*PLANTED, ("one-hot", "strong"), ("sex", "natural"), ("race", "natural")],
    "Forest": [*PLANTED, ("classes", "medium"), ("sex", "natural")],
    "Logistic": [("rare", "strong"), ("one-hot", "medium"), ("sex", "natural")],
    "Toxicity": [("gay", "natural"), ("identities", "natural")],
    "COMPAS": [(n, kind) for n in ("race", "sex") for kind in ("Boosted trees", "Logistic")],
}


def build(suite: str, *plan: Any) -> Problem | Fitted:
    return (problem if suite in NETWORKS else fitted)(suite, *plan)


def measure(own: Problem | Fitted, _shortcut: str, seed: int) -> Iterator[dict[str, Any]]:
    """Each method gives probabilities of shape (values, fresh examples, classes)."""
    is_network = isinstance(own, Problem)
    labels = own.labels[own.fresh] if is_network else own.fresh_labels
    scored = [
        {"method": method, **_scores(probabilities, labels), **more}
        for method, probabilities, more in (_networks if is_network else _estimators)(own, seed)
    ]
    before, reference = scored[:2]
    gap = reference["worst"] - before["worst"]
    for row in scored:
        recovered = (row["worst"] - before["worst"]) / gap if gap >= SMALLEST_GAP else np.nan
        yield row | {"recovered": recovered, "lost": row["brier"] - reference["brier"]}


def _networks(own: Problem, seed: int) -> Iterator[tuple[str, Array, dict[str, Any]]]:
    rows, labels = own.given, own.labels[own.given]
    yield "The original", own.on_fresh(own.model), {}
    # It has never seen the shortcut, and is judged without it.
    yield "Trained without it", own.on_fresh(own.reference)[[0, 0]], {}
    # Examples of the concept come from among those given, so that the fresh ones stay unseen.
    shown = [own.examples(rows[own.has[rows] == side][:SHOWN]) for side in (True, False)]
    ways = {
        "An edit": (own.examples(rows, False), own.edit),
        "A mask": (own.examples(rows), own.has[rows]),
        "Examples alone": (own.examples(rows), carscope.Concept(*shown)),
    }
    for method, (inputs, concept) in ways.items():
        model, about = _repaired(own.model, inputs, labels, concept, seed, own.preprocess)
        yield method, own.on_fresh(model), about

    def features(rows: Array, has: bool | None = None) -> Array:
        return own.features(own.examples(rows, has)).double().numpy()

    fresh = [features(own.fresh, has) for has in (False, True)]
    rivals = {"The plain remedy": rival_repairs.plain(features(rows, False), labels)}
    for method, fit in rival_repairs.RIVALS.items():
        rivals[method] = fit(features(rows), labels, own.has[rows], np.random.default_rng(seed))
    for method, predict in rivals.items():
        yield method, np.stack([*map(predict, fresh)]), {}


def _estimators(own: Fitted, seed: int) -> Iterator[tuple[str, Array, dict[str, Any]]]:
    def on_fresh(model: Any, prepare: Any = lambda rows: rows) -> Array:
        return np.stack([model.predict_proba(prepare(rows)) for rows in own.fresh])

    yield "The original", on_fresh(own.model), {}
    yield "Trained without it", on_fresh(own.reference, own.without), {}
    for method, concept in {"An edit": own.edit, "A mask": carscope.Concept(own.values)}.items():
        model, about = _repaired(own.model, own.given, own.labels, concept, seed)
        yield method, on_fresh(model), about
    plain = clone(own.model).fit(own.without(own.given), own.labels)
    yield "The plain remedy", on_fresh(plain, own.without), {}
    given = pd.Series(own.given) if isinstance(own.given, list) else own.given
    draws = rival_repairs.balanced(own.labels, own.values, np.random.default_rng(seed))
    clones = [clone(own.model).fit(given.iloc[rows], own.labels[rows]) for rows in draws]
    yield "DFR", np.mean([*map(on_fresh, clones)], axis=0), {}


def _repaired(
    model: Any, inputs: Any, labels: Array, concept: Any, seed: int, preprocess: Any = None
) -> tuple[Any, dict[str, Any]]:
    """The scan afterwards is left out, as it changes neither the model nor the outcome."""
    started, options = time.perf_counter(), {"seed": seed, "params": {"repair.scan_edits": 0}}
    try:
        fixed = carscope.repair(
            model, inputs, labels, concepts={"c": concept}, preprocess=preprocess, **options
        )
    except carscope.CarscopeError as error:
        return model, {"outcome": "refused", "why": str(error)}
    breached = fixed.tables["gates"].query("breached").to_dict("records")
    return fixed.model, {
        "outcome": fixed.outcome,
        "how": fixed.tables["repair"]["method"].item(),
        "bound": fixed.tables["effects"]["bound"].min(),
        "seconds": time.perf_counter() - started,
        "why": "; ".join("{concept} {demand}: {detail}".format(**row) for row in breached),
    }


def _scores(probabilities: Array, labels: Array) -> dict[str, float]:
    """With every value equally likely, whatever the class. A group is a class with one value."""
    groups = pd.DataFrame(labels[:, None] == probabilities.argmax(axis=2).T).groupby(labels).mean()
    every, truth = np.concatenate(probabilities), np.tile(labels, len(probabilities))
    every = every.astype(np.float64) / every.sum(axis=1, keepdims=True, dtype=np.float64)
    scores = every[:, 1] if every.shape[1] == 2 else every
    return {
        "worst": groups.to_numpy().min(),
        "accuracy": float(np.mean(every.argmax(axis=1) == truth)),
        "auc": roc_auc_score(truth, scores, multi_class="ovr"),
        "brier": brier_score_loss(truth, scores, scale_by_half=True),
        "effect": float(np.ptp(probabilities.mean(axis=1), axis=0).max()),
    }


def summarise(every: pd.DataFrame) -> None:
    def figures(method: str, own: pd.DataFrame) -> list[str]:
        means = (f"{own[name].mean():.3f}" for name in ("accuracy", "auc", "brier", "worst"))
        return [method, *means, f"{own['recovered'].median():.0%}", f"{own['effect'].median():.3f}"]

    def claims(method: str, own: pd.DataFrame) -> list[str]:
        passed, counts = own[own["outcome"].isin(["removed", "not_needed"])], own["outcome"]
        return [
            method,
            *(str((counts == name).sum()) for name in outcomes),
            share(passed["effect"] > passed["bound"]),
            share(passed["lost"] > MOST_LOST),
            f"{own['recovered'].median():.0%}",
        ]

    for title, part in every.groupby(every["suite"].isin([*ESTIMATORS])):
        header = ["Estimators" if title else "Networks", "Accuracy", "AUC", "Brier", "Worst group"]
        rows = [figures(*own) for own in part.groupby("method", sort=False)]
        print_table([*header, "Gap recovered", "Effect left"], rows)
    outcomes, ours = (
        ["removed", "not_needed", "reduced", "failed", "refused"],
        every.dropna(subset="outcome"),
    )
    header = ["", *outcomes, "Passed, over the bound", "Passed, worse in Brier", "Gap recovered"]
    print_table(header, [claims(*own) for own in ours.groupby("method", sort=False)])
    models = every[every["method"] == "The original"]
    print(f"{share(models['recovered'].notna())} models have a gap of {SMALLEST_GAP} or more.")


if __name__ == "__main__":
    main(__doc__, NETWORKS | ESTIMATORS, measure, summarise, offset=2000, build=build)

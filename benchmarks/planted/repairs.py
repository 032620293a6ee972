"""How much of a planted shortcut's harm a repair undoes, beside rivals. See docs/repairing.md.

python benchmarks/planted/repairs.py DATA [--suite NAME]... [--develop] [--out FILE.csv]
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
import rival_repairs
from harness import Plan, main
from problems import Problem
from records import print_table, share

import carscope
from carscope.util.arrays import Array

SHOWN, FITTED = 100, 667  # examples of each side of a concept; examples that a repair fits on
SMALLEST_GAP = 0.05  # in the worst group's accuracy. A share of a smaller one is mostly noise
PLANS: dict[str, list[Plan]] = {
    "ResNet-18": [
        *((name, "strong") for name in ("caption", "tint", "border", "blur", "logo", "sticker")),
        *((name, "strong") for name in ("stripes", "grey", "street")),
        *((name, "medium") for name in ("caption", "street")),
    ],
    "DistilBERT": [("footer", "strong"), ("prefix", "strong")],
    "Words": [(name, "strong") for name in ("footer", "prefix", "filler", "dots")],
    "Adult": [(n, t) for n in ("flag", "site", "gap") for t in ("strong", "medium")],
}


def measure(own: Problem, _shortcut: str, seed: int) -> Iterator[dict[str, Any]]:
    rows, labels = own.given, own.labels[own.given]
    before = _scores(own, own.on_fresh(own.model))
    # The reference has never seen the shortcut, and is judged without it.
    reference = _scores(own, own.on_fresh(own.reference)[[0, 0]])
    gap = reference["worst"] - before["worst"]

    def record(method: str, probabilities: Array, **more: Any) -> dict[str, Any]:
        after = _scores(own, probabilities)
        changes = {"gap": gap, "recovered": (after["worst"] - before["worst"]) / gap}
        return {
            "method": method,
            **after,
            **changes,
            "gained": after["balanced"] - before["balanced"],
            **more,
        }

    # Examples of the concept come from among those given, so that the fresh ones stay unseen.
    shown = [own.examples(rows[own.has[rows] == side][:SHOWN]) for side in (True, False)]
    plain = own.examples(rows, False)
    edited = 2 * len(rows)
    if isinstance(plain, pd.DataFrame):  # where a row may be on neither side of its pair
        edited += sum(not row.equals(own.edit.remove(row.copy())) for _, row in plain.iterrows())
    ways = {
        "An edit": (plain, own.edit, edited),
        "A mask": (own.examples(rows), own.has[rows], len(rows)),
        "Examples alone": (own.examples(rows), carscope.Concept(*shown), len(rows)),
    }
    for method, (inputs, concept, distinct) in ways.items():
        own.counter.passes, options = 0, {"preprocess": own.preprocess, "seed": seed}
        fixed = carscope.repair(own.model, inputs, labels, concepts={"c": concept}, **options)
        passes, how = own.counter.passes / distinct, fixed.tables["repair"]["method"].item()
        bound = fixed.tables["effects"]["bound"].min()
        about = {"passed": fixed.passed, "bound": bound, "how": how, "passes": passes}
        yield record(method, own.on_fresh(fixed.model), **about)

    rows = rows[:FITTED]
    given = own.features(own.examples(rows)).double().numpy(), own.labels[rows], own.has[rows]
    fresh = [own.features(own.examples(own.fresh, has)).double().numpy() for has in (False, True)]
    for method, fit in rival_repairs.RIVALS.items():
        predict = fit(*given, np.random.default_rng(seed))
        yield record(method, np.stack([*map(predict, fresh)]))


def _scores(own: Problem, probabilities: Array) -> dict[str, float]:
    """A group is a class, with the shortcut or without."""
    labels = own.labels[own.fresh]
    groups = pd.DataFrame(labels[:, None] == probabilities.argmax(axis=2).T).groupby(labels).mean()
    return {
        "worst": groups.to_numpy().min(),
        "balanced": groups.to_numpy().mean(),
        "effect": float(abs(np.diff(probabilities, axis=0)[0].mean(axis=0)).max()),
    }


def summarise(every: pd.DataFrame) -> None:
    def row(method: str, own: pd.DataFrame) -> list[str]:
        harmed, passed = own[own["gap"] >= SMALLEST_GAP], own[own["passed"].eq(True)]
        ours = [
            share(own["passed"].eq(True)),
            share(passed["effect"] < passed["bound"]),
            f"{own.loc[own['how'] == 'head', 'passes'].max():.2f}",
        ]
        return [
            method,
            f"{harmed['recovered'].median():.0%}",
            f"{own['worst'].mean():.3f}",
            f"{100 * own['gained'].median():+.1f} ({100 * own['gained'].min():+.1f})",
            f"{own['effect'].median():.3f}",
            *(ours if own["passed"].notna().any() else [""] * 3),
        ]

    header = ["", "Gap recovered", "Worst group", "Balanced accuracy (least)", "Effect left"]
    header += ["Passed", "Of those, under the bound", "Most passes"]
    print_table(header, [row(*part) for part in every.groupby("method", sort=False)])
    models = every.drop_duplicates(["suite", "seed"])
    print(f"{share(models['gap'] >= SMALLEST_GAP)} models have a gap of {SMALLEST_GAP} or more.")
    print(every.pivot_table("worst", "suite", "method", sort=False).round(3).to_string())


if __name__ == "__main__":
    main(__doc__, PLANS, measure, summarise)

"""How often a scan finds a planted shortcut, and whether its findings hold. See docs/scanning.md.

python benchmarks/planted/scans.py DATA [--suite NAME]... [--develop] [--out FILE.csv]
"""

import json
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from harness import Plan, main
from problems import Problem
from records import LARGE, TARGET, print_table, share
from sklearn.decomposition import PCA
from sklearn.metrics import balanced_accuracy_score

import carscope
from carscope.config.params import UsageParams
from carscope.util.arrays import Array

TOP, MATCH, RETRIED = 5, 0.8, 300  # findings; a balanced accuracy; examples
FLIPPED = UsageParams().smallest_flipped
# What a finding is called if it is the planted edit itself. Others go by their members.
SUBJECTS = {"caption": "overlay", "tint": "tint", "border": "border", "blur": "blur"}
UNLISTED = ["logo", "sticker", "stripes", "grey", "street"]
PLANS: dict[str, list[Plan]] = {
    "ResNet-18": [
        *((name, "strong") for name in [*SUBJECTS, *UNLISTED]),
        *((name, "medium") for name in ("caption", "tint", "logo", "stripes", "street")),
        ("border", "clean"),
        ("logo", "clean"),
    ],
    "DistilBERT": [("footer", "strong"), ("prefix", "strong"), ("footer", "clean")],
    "Words": [
        *((name, "strong") for name in ("footer", "prefix", "filler", "dots")),
        *(("footer", "medium"), ("filler", "medium"), ("prefix", "clean")),
    ],
    "Adult": [(n, t) for n in ("flag", "site", "gap") for t in ("strong", "medium", "clean")],
}


def measure(own: Problem, shortcut: str, seed: int) -> Iterator[dict[str, Any]]:
    rows, labels = own.given, own.labels[own.given]
    own.counter.passes = 0
    found = carscope.scan(
        own.model, own.examples(rows), labels, preprocess=own.preprocess, seed=seed
    )
    passes, table = own.counter.passes / len(rows), found.findings

    def is_planted(row: Any) -> bool:
        if row.subject == SUBJECTS.get(shortcut) and (row.label, row.effect > 0) == (
            str(TARGET),
            True,
        ):
            return True
        has = found.members.get(row.finding)
        return has is not None and _agreement([has.to_numpy()], own) >= MATCH

    ranks = [rank for rank, row in enumerate(table.itertuples(), 1) if is_planted(row)]
    confirmed = table[table["status"] == "confirmed"]
    held = [_holds(own, found.suspects[row.finding], row) for row in confirmed.itertuples()]
    yield {
        "true": float(np.diff(own.on_fresh(own.model), axis=0)[0, :, TARGET].mean()),
        "rank": min(ranks, default=np.inf),
        "status": table["status"].iloc[ranks[0] - 1] if ranks else "",
        "confirmed": len(held),
        "failed": held.count(False),
        "passes": passes,
        **_baselines(own),
        "findings": "; ".join(table["finding"][:TOP]),
    }


def _agreement(slices: list[Array], own: Problem) -> float:
    """With the planted shortcut. Each class takes its best slice, either way round."""
    has, labels = own.has[own.given], own.labels[own.given]
    scores = [
        [balanced_accuracy_score(has[labels == k], members[labels == k]) for members in slices]
        for k in np.unique(labels)
    ]
    return float(0.5 + abs(np.array(scores) - 0.5).max(axis=1).mean())


def _baselines(own: Problem) -> dict[str, bool]:
    """Each gives five slices of every class."""
    examples, labels = own.examples(own.given), own.labels[own.given]
    right = pd.Series(own.run(own.model, examples)[np.arange(len(labels)), labels])
    ranks = right.groupby(labels).rank(pct=True).to_numpy()
    features, components = own.features(examples).numpy(), np.empty((len(labels), TOP))
    for label in np.unique(labels):
        components[labels == label] = PCA(TOP, random_state=0).fit_transform(
            features[labels == label]
        )
    return {
        "by_loss": _agreement([ranks <= top for top in (0.05, 0.1, 0.2, 0.3, 0.5)], own) >= MATCH,
        "by_components": _agreement([*(components.T > 0)], own) >= MATCH,
    }


def _holds(own: Problem, edit: carscope.Concept, finding: Any) -> bool:
    """Whether a plain loop over fresh examples finds the effect, or the flips, past the bound."""
    if finding.kind == "column":  # the two values that it was tested on, not the whole column
        cells = json.loads(finding.edit)["column"]
        edit = carscope.edits.column(**{k: np.nan if v is None else v for k, v in cells.items()})
    examples = own.examples(own.fresh[:RETRIED])
    if isinstance(own.plain.iloc[0], str):
        examples.sort(key=len)  # for less padding
    is_table = isinstance(examples, pd.DataFrame)
    rows = [row for _, row in examples.iterrows()] if is_table else examples
    sides = [[change(row) if change else row for row in rows] for change in (edit.remove, edit.add)]
    changed = [is_table or first != second for first, second in zip(*sides, strict=True)]
    absent, present = (
        own.run(own.model, pd.DataFrame(side).infer_objects() if is_table else side)[changed]
        for side in sides
    )
    effect = (present - absent)[:, int(finding.label)].mean() * np.sign(finding.effect)
    return bool(
        effect >= finding.bound or np.mean(absent.argmax(1) != present.argmax(1)) >= FLIPPED
    )


def summarise(every: pd.DataFrame) -> None:
    def row(name: str, own: pd.DataFrame) -> list[str]:
        large = own[own["true"] >= LARGE]
        top = large["rank"] <= TOP
        flags = (
            top,
            top & (large["status"] == "confirmed"),
            large["by_loss"],
            large["by_components"],
        )
        failed = f"{own['failed'].sum()} of {own['confirmed'].sum()}"
        return [name, str(len(own)), *map(share, flags), failed, f"{own['passes'].max():.2f}"]

    parts = [
        *every.groupby("suite", sort=False),
        ("Images, of kinds with no ready edit", every[every["shortcut"].isin(UNLISTED)]),
        ("Clean models", every[every["training"] == "clean"]),
        ("All", every),
    ]
    header = ["", "Models", "In the top five", "And confirmed", "Highest loss", "Class-wise PCA"]
    print_table([*header, "Confirmed, and failed", "Most passes"], [row(*part) for part in parts])


if __name__ == "__main__":
    main(__doc__, PLANS, measure, summarise, offset=5000)

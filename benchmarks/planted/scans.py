"""How often a scan finds a planted shortcut, and whether its findings hold. See docs/scanning.md.

python benchmarks/planted/scans.py DATA [--suite NAME]... [--develop] [--out FILE.csv]
"""

import json
from collections.abc import Iterator
from typing import Any

import awkward
import numpy as np
import pandas as pd
from harness import Plan, main
from problems import Problem, problem
from records import LARGE, TARGET, print_table, share
from sklearn.decomposition import PCA
from sklearn.metrics import balanced_accuracy_score
from torch import nn

import carscope
from carscope.config.params import UsageParams
from carscope.examples.base import Examples, Recipient
from carscope.util.arrays import Array

TOP, MATCH, RETRIED = 5, 0.8, 200  # findings; a balanced accuracy; examples
FLIPPED = UsageParams().smallest_flipped
# What a finding is called if it is the planted edit itself. Others go by their members.
SUBJECTS = {
    "caption": "overlay",
    "tint": "tint",
    "border": "border",
    "blur": "blur",
    "grey": "grey",
}
UNLISTED = ["logo", "sticker", "stripes", "grey", "street"]
PLANS: dict[str, list[Plan]] = {
    "ResNet-18": [
        *((name, "strong") for name in ["caption", "tint", "border", "blur", *UNLISTED]),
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
PLANS |= dict.fromkeys(awkward.SUITES, PLANS["Adult"])


def build(suite: str, *about: Any) -> Problem:
    return (awkward.problem if suite in awkward.SUITES else problem)(suite, *about)


def measure(own: Problem, shortcut: str, seed: int) -> Iterator[dict[str, Any]]:
    rows, labels = own.given, own.labels[own.given]
    own.counter.passes, groups = 0, getattr(own, "groups", None)
    found = carscope.scan(
        _as_users_have_it(own),
        own.examples(rows),
        labels,
        preprocess=own.preprocess,
        groups=groups,
        seed=seed,
    )
    passes, table = own.counter.passes / len(rows), found.findings

    def is_planted(row: Any) -> bool:
        if row.subject == SUBJECTS.get(shortcut) and (row.label, row.effect > 0) == (
            str(TARGET),
            True,
        ):
            return True
        if row.subject == "background":  # which has no members
            return shortcut == "street"
        has = found.members.get(row.finding)
        return has is not None and _agreement([has.to_numpy()], own) >= MATCH

    ranks = [rank for rank, row in enumerate(table.itertuples(), 1) if is_planted(row)]
    confirmed = table[table["status"] == "confirmed"]
    held = [_holds(own, found.concept(row.finding), row) for row in confirmed.itertuples()]
    columns = [*table[table["kind"] == "column"].itertuples()]
    covered = [row.effect_low <= _true_effect(own, row) <= row.effect_high for row in columns]
    yield {
        "true": float(np.diff(own.on_fresh(own.model), axis=0)[0, :, TARGET].mean()),
        "rank": min(ranks, default=np.inf),
        "role": table["role"].iloc[ranks[0] - 1] if ranks else "",
        "status": table["status"].iloc[ranks[0] - 1] if ranks else "",
        "confirmed": len(held),
        "failed": held.count(False),
        "intervals": len(covered),
        "covered": sum(covered),
        "untested": "; ".join(found.untested["subject"]),
        "passes": passes,
        **_baselines(own),
        "findings": "; ".join(table["finding"][:TOP]),
    }


def _as_users_have_it(own: Problem) -> Any:
    """Unwrap a network that remembers its features, so that the scan sees how heavy it is."""
    network = getattr(getattr(own.counter, "features", None), "__self__", None)
    if network is None:
        return own.model

    def note(_module: Any, inputs: Any) -> None:
        own.counter.passes += len(inputs[0])

    (model := nn.Sequential(network, own.model.head)).register_forward_pre_hook(note)
    return model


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
    absent, present = (
        _with_cells(own, finding) if finding.kind == "column" else _edited(own, edit, finding)
    )
    effect = (present - absent)[:, int(finding.label)].mean() * np.sign(finding.effect)
    return bool(
        effect >= finding.bound or np.mean(absent.argmax(1) != present.argmax(1)) >= FLIPPED
    )


def _edited(own: Problem, edit: carscope.Concept, finding: Any) -> list[Array]:
    examples = own.examples(own.fresh[:RETRIED])
    labels = own.labels[own.fresh[:RETRIED]]
    edits = edit.edits(Examples(RETRIED, [*examples].__getitem__, Recipient(), labels=labels))
    changes = edits.each
    if finding.to_value:  # two of several values, whose donors are fresh examples too
        changes = (
            edits.each[edits.values.index(v)] for v in (finding.from_value, finding.to_value)
        )
    if isinstance(examples[0], str):
        examples.sort(key=len)  # for less padding
    sides = [[change(e) if change else e for e in examples] for change in changes]
    changed = [first != second for first, second in zip(*sides, strict=True)]
    return [own.run(own.model, side)[changed] for side in sides]


def _with_cells(own: Problem, finding: Any) -> list[Array]:
    """Every fresh row, at each of the two values that the finding was tested on."""
    cells, rows = json.loads(finding.edit)["column"], own.examples(own.fresh)
    assert "along" not in cells  # no column follows from another here
    values = [np.nan if cells[side] is None else cells[side] for side in ("absent", "present")]
    return [own.run(own.model, rows.assign(**{cells["name"]: value})) for value in values]


def _true_effect(own: Problem, finding: Any) -> float:
    absent, present = _with_cells(own, finding)
    return float((present - absent)[:, int(finding.label)].mean())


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
        covered = f"{own['covered'].sum()} of {own['intervals'].sum()}"
        untested = share(own["untested"] != "")
        return [
            name,
            str(len(own)),
            *map(share, flags),
            failed,
            covered,
            untested,
            f"{own['passes'].max():.2f}",
        ]

    parts = [
        *every.groupby("suite", sort=False),
        ("Images, of kinds with no ready edit", every[every["shortcut"].isin(UNLISTED)]),
        ("Clean models", every[every["training"] == "clean"]),
        ("All", every),
    ]
    header = ["", "Models", "In the top five", "And confirmed", "Highest loss", "Class-wise PCA"]
    print_table(
        [
            *header,
            "Confirmed, and failed",
            "Columns' intervals hold",
            "Left something untested",
            "Most passes",
        ],
        [row(name, own) for name, own in parts if len(own)],
    )


if __name__ == "__main__":
    main(__doc__, PLANS, measure, summarise, offset=15_000, build=build)

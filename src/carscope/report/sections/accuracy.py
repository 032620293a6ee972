"""Accuracy by layer (the paper's Figures 4 and 11)."""

from typing import Any

import numpy as np
import pandas as pd

from carscope.report.charts import percent_axis
from carscope.report.drawing import BLUE, GREY, ORANGE, canvas, name_ticks, picture
from carscope.report.labelling import short
from carscope.report.parts import (
    PROBE_NAMES,
    Figure,
    Headline,
    Picture,
    ReportedRun,
    Section,
    Table,
)
from carscope.studies.shared.findings import Findings
from carscope.util.names import file_stem
from carscope.util.wording import counted, quoted

MOST_PLOTS = 12
LOOKS = {"car": (BLUE, "o"), "cav": (ORANGE, "s"), "mean": (GREY, "^")}


def section(subject: ReportedRun, findings: Findings) -> Section:
    table = findings.tables["accuracy"]
    draws = counted(table["repeat"].nunique(), "draw")
    overall = _plot(table, "accuracy", "All concepts", table["accuracy"].min(), wide=True)
    titles = short(table["concept"].unique(), 36)[:MOST_PLOTS]
    each = [
        _plot(rows, f"accuracy-{file_stem(position, concept)}", title, table["accuracy"].min())
        for position, (title, (concept, rows)) in enumerate(
            zip(titles, table.groupby("concept", sort=False), strict=False)
        )
    ]
    regions = findings.tables["accuracy_by_concept"].query("probe == 'car'")
    if regions["concept"].nunique() > MOST_PLOTS:
        deepest = regions[regions["layer"] == subject.layers[-1]].set_index("concept")["accuracy"]
        regions = regions.iloc[np.argsort(-regions["concept"].map(deepest), kind="stable")]
    intervals = [
        [
            concept,
            *(
                f"{r.accuracy:.0%} ({r.accuracy_low:.0%}\xa0to {r.accuracy_high:.0%})"
                for r in rows.itertuples()
            ),
        ]
        for concept, rows in regions.groupby("concept", sort=False)
    ]
    scoring = (
        "fitted on training examples and scored on a balanced set of test examples"
        if subject.is_case
        else "scored by cross-validation on a balanced set, with related examples kept together"
    )
    if subject.is_case and "fold" in subject.tables.get("concept_sets", ()):
        scoring += ", or cross-validated where the test examples are too few"
    means = table.groupby(["probe", "layer"])["accuracy"].mean()
    return Section(
        "Accuracy by layer",
        "A probe learns to tell a layer's activations with a concept from those without. CAR draws "
        "a region, which may cover several clusters. CAV and the mean difference each draw one "
        f"hyperplane. Each is {scoring}. Guessing gives 50%.",
        [
            Figure(
                f"Held-out accuracy. Lines join the means over concepts and {draws} of the concept "
                "sets. Each faint mark is one concept in one draw. The axis starts above zero.",
                [overall],
                size="single",
            ),
            Table(
                "The same means.",
                ["Probe", *subject.layers],
                [
                    [name, *(f"{means[kind, layer]:.1%}" for layer in subject.layers)]
                    for kind, name in PROBE_NAMES.items()
                ],
            ),
            Table(
                "The region's accuracy, with a 95% interval.",
                ["Concept", *subject.layers],
                intervals,
            ),
            *_controls(subject),
            Figure(
                f"Every probe, for up to {MOST_PLOTS} concepts. Each faint mark is one draw.",
                each,
                folded_under="Concept by concept",
            ),
        ],
        _finding(table, subject.layers[-1]),
    )


def _controls(subject: ReportedRun) -> list[Table]:
    if (table := subject.tables.get("controls")) is None:
        return []
    cells = [
        [
            concept,
            *(
                "" if np.isnan(a) else f"{a:.0%}"
                for a in [rows["accuracy_raw"].iloc[0], *rows["accuracy_random"]]
            ),
        ]
        for concept, rows in table.query("probe == 'car'").groupby("concept", sort=False)
    ]
    caption = (
        "Controls: the same region on raw inputs, and at each layer with random weights. Where "
        "they match the model, the concept is easy to see, and training need not have put it there."
    )
    return [Table(caption, ["Concept", "Raw inputs", *table["layer"].unique()], cells)]


def _finding(table: pd.DataFrame, layer: str) -> Headline:
    deepest = table[table["layer"] == layer].pivot(
        index=["concept", "repeat"], columns="probe", values="accuracy"
    )
    by_concept = deepest["car"].groupby("concept").mean()
    lead = deepest["car"] - deepest["cav"]
    if len(by_concept) == 1:
        return Headline(
            f"At layer {layer}, a region recognises {quoted(by_concept.index[0])} in "
            f"{deepest['car'].mean():.1%} of held-out examples.",
            f"A linear probe (CAV) reaches {deepest['cav'].mean():.1%}.",
        )
    return Headline(
        f"At layer {layer}, regions recognise the concepts in {deepest['car'].mean():.1%} of "
        "held-out examples.",
        f"Linear probes (CAV) reach {deepest['cav'].mean():.1%}. The region is ahead in "
        f"{(lead > 0).sum()} of {len(lead)} comparisons and behind in {(lead < 0).sum()}. Its "
        f"weakest concept is {quoted(by_concept.idxmin())}, at {by_concept.min():.1%}.",
    )


def _plot(table: pd.DataFrame, name: str, title: str, lowest: float, wide: bool = False) -> Picture:
    figure, axes = canvas(*((5.2, 3.2) if wide else (4.2, 2.6)), title)
    layers = list(table["layer"].unique())
    for offset, (kind, (colour, marker)) in zip((-0.12, 0, 0.12), LOOKS.items(), strict=True):
        rows = table[table["probe"] == kind]
        across = rows["layer"].map(layers.index) + offset
        axes.scatter(across, rows["accuracy"], s=12, c=colour, marker=marker, alpha=0.3, lw=0)
        means = rows.groupby("layer", sort=False)["accuracy"].mean()
        style: dict[str, Any] = {
            "color": colour,
            "marker": marker,
            "label": PROBE_NAMES[kind],
            "zorder": 3 - offset,
        }
        axes.plot(np.arange(len(layers)) + offset, means, markersize=5, **style)
    name_ticks(axes, layers)
    axes.set_xlim(-0.5, len(layers) - 0.5)
    percent_axis(axes, lowest)
    figure.legend(loc="outside lower center", ncols=3)
    return picture(figure, name, f"{title}: held-out accuracy of each probe, by layer")

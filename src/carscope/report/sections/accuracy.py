"""Accuracy by layer (the paper's Figures 4 and 11)."""

import numpy as np
import pandas as pd

from carscope.report.charts import dots_and_means, means_table, percent_axis
from carscope.report.drawing import BLUE, GREY, ORANGE, canvas, picture
from carscope.report.labelling import short
from carscope.report.notation import PROBE_NAMES, percent
from carscope.report.parts import Figure, Picture, ReportedRun, Section, Table
from carscope.util.names import file_stem
from carscope.util.wording import counted, quoted

MOST_PLOTS = 12
INTERVAL = "{accuracy:.0%} ({accuracy_low:.0%}\xa0to {accuracy_high:.0%})"
LOOKS = {"car": (BLUE, "o"), "cav": (ORANGE, "s"), "mean": (GREY, "^")}


def section(subject: ReportedRun) -> Section:
    table = subject.tables["accuracy"]
    draws = counted(table["repeat"].nunique(), "draw")
    lowest, titles = table["accuracy"].min(), short(table["concept"].unique(), 36)
    overall = _plot(table, "accuracy", "All concepts", lowest, wide=True)
    by_concept = [*table.groupby("concept", sort=False)][:MOST_PLOTS]
    each = [
        _plot(rows, f"accuracy-{file_stem(position, concept)}", titles[position], lowest)
        for position, (concept, rows) in enumerate(by_concept)
    ]
    regions = subject.tables["accuracy_by_concept"].query("probe == 'car'")
    if regions["concept"].nunique() > MOST_PLOTS:
        deepest = regions[regions["layer"] == subject.layers[-1]].set_index("concept")["accuracy"]
        regions = regions.iloc[np.argsort(-regions["concept"].map(deepest), kind="stable")]
    header = ["Concept", *subject.layers]
    intervals = [
        [concept, *map(INTERVAL.format_map, rows.to_dict("records"))]
        for concept, rows in regions.groupby("concept", sort=False)
    ]
    scoring = (
        "fitted on training examples and scored on a balanced set of test examples"
        if subject.is_case
        else "scored by cross-validation on a balanced set, with related examples kept together"
    )
    if subject.is_case and "fold" in subject.tables.get("concept_sets", ()):
        scoring += ", or cross-validated where the test examples are too few"
    means = table.groupby(["probe", "layer"])["accuracy"].mean().unstack()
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
            means_table("Probe", means.loc[[*PROBE_NAMES], subject.layers].rename(PROBE_NAMES)),
            Table("The region's accuracy, with a 95% interval.", header, intervals),
            *_controls(subject),
            Figure(
                f"Every probe, for up to {MOST_PLOTS} concepts. Each faint mark is one draw.",
                each,
                folded_under="Concept by concept",
            ),
        ],
        *_finding(table, subject.layers[-1]),
    )


def _controls(subject: ReportedRun) -> list[Table]:
    if (table := subject.tables.get("controls")) is None:
        return []
    cells = []
    for concept, rows in table.query("probe == 'car'").groupby("concept", sort=False):
        by_layer = [*map(percent, rows["accuracy_random"])]
        if "accuracy_trained" in rows:
            trained = map(percent, rows["accuracy_trained"])
            by_layer = [f"{one} ({other})" for one, other in zip(by_layer, trained, strict=True)]
        first = rows.iloc[0]
        cells.append([concept, f"{first['examples']:,}", percent(first["accuracy_raw"]), *by_layer])
    caption = (
        "Controls: the same region on raw inputs, and at each layer with random weights. Where "
        "they match the model, the concept is easy to see, and training need not have put it there."
    ) + " In brackets: the model itself, on this subset of the examples." * (
        "accuracy_trained" in table
    )
    return [Table(caption, ["Concept", "Examples", "Raw inputs", *table["layer"].unique()], cells)]


def _finding(table: pd.DataFrame, layer: str) -> tuple[str, str]:
    deepest = table[table["layer"] == layer].pivot(
        index=["concept", "repeat"], columns="probe", values="accuracy"
    )
    by_concept = deepest["car"].groupby("concept").mean()
    lead = deepest["car"] - deepest["cav"]
    if len(by_concept) == 1:
        return (
            f"At layer {layer}, a region recognises {quoted(by_concept.index[0])} in "
            f"{deepest['car'].mean():.1%} of held-out examples.",
            f"A linear probe (CAV) reaches {deepest['cav'].mean():.1%}.",
        )
    return (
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
        accuracies = table[table["probe"] == kind].set_index("layer")["accuracy"]
        style = {"color": colour, "marker": marker, "label": PROBE_NAMES[kind]}
        dots_and_means(axes, accuracies, layers, offset, ms=5, zorder=3 - offset, **style)
    percent_axis(axes, lowest)
    figure.legend(loc="outside lower center", ncols=3)
    return picture(figure, name, f"{title}: held-out accuracy of each probe, by layer")

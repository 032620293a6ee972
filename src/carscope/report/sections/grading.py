"""Grades: their accuracy, their outcomes and their features (the paper's Figure 7)."""

import numpy as np
import pandas as pd

from carscope.report.drawing import BLUE, GREY, INK, ORANGE, canvas, name_ticks, picture
from carscope.report.labelling import short
from carscope.report.notation import share
from carscope.report.parts import Figure, Picture, ReportedRun, Section, Table
from carscope.util.wording import listed, quoted

MOST_CLASSES, MOST_FEATURES = 3, 12


def section(subject: ReportedRun) -> Section:
    grades, outcomes = subject.tables["grading_accuracy"], subject.tables["grading_outcomes"]
    features = subject.tables.get("grading_features")
    weakest = grades.loc[grades["accuracy"].idxmin()]
    detail = (
        f"The weakest is {quoted(weakest['concept'])}, whose 95% interval is "
        f"{weakest['accuracy_low']:.0%} to {weakest['accuracy_high']:.0%}."
    )
    pictures = [_outcomes(outcomes)]
    caption = (
        "TCAR is the share of an outcome's examples inside a grade's region, with a 95% interval. "
        "A dash marks the share that truly has the grade."
    )
    if features is not None:
        features = features.nlargest(MOST_FEATURES, "size")
        pictures.append(_features(features))
        detail += f" The features that count most are {listed(features['feature'][:2])}."
        caption += (
            f" Attributions are for {features['examples'].iloc[0]:,} examples and every grade: a "
            "box holds the middle half, and its line the middle 90%."
        )
    return Section(
        "Has the model learned the grades?",
        f"Three checks at {subject.layers[-1]}: whether a region finds each grade in held-out "
        "examples, which outcomes it goes with, and which features it rests on.",
        [
            Table.of(
                "The region's accuracy on a balanced set, as a mean over the draws.",
                grades,
                {
                    "Grade": "{concept}",
                    "Examples": "{examples:,}",
                    "Accuracy": "{accuracy:.1%}",
                    "95% interval": "{accuracy_low:.0%}\xa0to {accuracy_high:.0%}",
                },
            ),
            Figure(caption, pictures),
            Table.of(
                "An outcome with few examples has wide intervals.",
                outcomes,
                {
                    "Outcome and grade": "{label}, {concept}",
                    "Examples": "{examples:,}",
                    "Truth": lambda cell: share(cell.truth),
                    "TCAR": lambda cell: share(cell.tcar),
                    "95% interval": "{tcar_low:.2f}\xa0to {tcar_high:.2f}",
                },
                folded_under="TCAR as a table",
            ),
        ],
        headline=f"Regions find each grade in {grades['accuracy'].min():.0%} to "
        f"{grades['accuracy'].max():.0%} of held-out examples.",
        detail=detail,
    )


def _outcomes(table: pd.DataFrame) -> Picture:
    figure, axes = canvas(4.2, 3.0, "TCAR by outcome")
    labels = table.groupby("label", sort=False)["examples"].first()
    labels = labels[labels.index.isin(labels.nlargest(MOST_CLASSES).index)]
    width = 0.8 / len(labels)
    looks = zip(labels.items(), short(labels.index, 18), (BLUE, ORANGE, GREY), strict=False)
    for step, ((label, count), title, colour) in enumerate(looks):
        rows = table[table["label"] == label]
        places = np.arange(len(rows)) + width * (step - (len(labels) - 1) / 2)
        axes.bar(places, rows["tcar"], 0.9 * width, color=colour, label=f"{title} ({count:,})")
        axes.vlines(places, rows["tcar_low"], rows["tcar_high"], color=INK, linewidth=0.8)
        axes.hlines(rows["truth"], places - width / 3, places + width / 3, color=INK, linewidth=1.6)
    name_ticks(axes, table["concept"].unique(), fontsize=8)
    axes.grid(axis="y")
    figure.legend(loc="outside lower center", ncols=2, fontsize=8)
    return picture(figure, "grading-outcomes", "TCAR for each grade and outcome")


def _features(table: pd.DataFrame) -> Picture:
    figure, axes = canvas(4.2, 3.0, "Size of attributions")
    places = range(len(table))
    axes.hlines(places, table["q05"], table["q95"], color=INK, linewidth=0.8, zorder=1)
    axes.barh(places, table["q75"] - table["q25"], 0.55, left=table["q25"], color=BLUE, zorder=2)
    axes.plot(table["median"], places, "|", color=ORANGE, markersize=13, markeredgewidth=2)
    axes.set_yticks(places, short(table["feature"], 22))
    axes.invert_yaxis()
    axes.grid(axis="x")
    return picture(figure, "grading-features", "The size of each feature's attributions")

"""Accuracy by the size of the concept sets (the paper's Figure 9)."""

import pandas as pd

from carscope.report.charts import percent_axis
from carscope.report.drawing import BLUE, ORANGE, canvas, picture
from carscope.report.labelling import short
from carscope.report.notation import PROBE_NAMES, percent
from carscope.report.parts import Figure, Picture, ReportedRun, Section, Table
from carscope.util.names import file_stem
from carscope.util.wording import counted

MOST_PLOTS, CLOSE = 12, 0.01


def section(subject: ReportedRun) -> Section:
    table = subject.tables["set_size"]
    by_concept = list(table.groupby("concept", sort=False))[:MOST_PLOTS]
    titles, lowest = short([name for name, _ in by_concept], 24), table["accuracy"].min()
    plots = [_plot(rows, n, name, titles[n], lowest) for n, (name, rows) in enumerate(by_concept)]
    regions = table[table["probe"] == "car"].set_index(["concept", "size"])["accuracy"].unstack()
    means = regions.dropna(axis=1).mean()
    enough = means.index[means >= means.max() - CLOSE][0]
    headline = (
        f"Regions are within a point of their best accuracy from {enough} examples a side."
        if enough < means.index[-1]
        else f"Regions are still improving at {enough} examples a side."
    )
    return Section(
        "How many examples does a concept need?",
        f"Probes at {subject.layers[-1]} are fitted on ever larger sets, as far as the examples "
        "go, and always scored on the same held-out ones.",
        [
            Figure(
                f"Means over {counted(table['draws'].max(), 'draw')} of the sets, for up to "
                f"{MOST_PLOTS} concepts. A band is the 95% interval of that mean.",
                plots,
                size="small",
            ),
            Table(
                "The region's held-out accuracy, by examples a side.",
                ["Concept", *map(str, regions.columns)],
                [[n, *map(percent, regions.loc[n])] for n in table["concept"].unique()],
                folded_under="As a table",
            ),
        ],
        headline=headline,
        detail=f"Their mean is {means.iloc[0]:.1%} with {means.index[0]} a side and "
        f"{means.iloc[-1]:.1%} with {means.index[-1]}, the most that every concept has.",
    )


def _plot(rows: pd.DataFrame, position: int, concept: str, title: str, lowest: float) -> Picture:
    figure, axes = canvas(3.1, 2.4, title)
    for kind, colour in {"cav": ORANGE, "car": BLUE}.items():
        curve = rows[rows["probe"] == kind]
        band = curve["size"], curve["accuracy_low"], curve["accuracy_high"]
        axes.fill_between(*band, color=colour, alpha=0.18, linewidth=0)
        axes.plot(curve["size"], curve["accuracy"], ".-", color=colour, label=PROBE_NAMES[kind])
    percent_axis(axes, lowest)
    axes.set_xlabel("Examples a side")
    axes.legend(loc="lower right")
    name = f"set-size-{file_stem(position, concept)}"
    return picture(figure, name, f"{concept}: held-out accuracy by the size of its sets")

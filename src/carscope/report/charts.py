"""Kinds of chart that several sections draw."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator, PercentFormatter

from carscope.report.drawing import BLUE, GREY, canvas, heatmap, name_ticks, picture
from carscope.report.labelling import short
from carscope.report.parts import Figure, Picture

MOST_CLASSES, MOST_CONCEPTS = 15, 12  # in a figure


def percent_axis(axes: Axes, lowest: float) -> None:
    axes.set_ylim(min(lowest, 0.9) - 0.02, 1.01)
    axes.yaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    axes.grid(axis="y")


def paired_dots(
    table: pd.DataFrame, by: str, series: Mapping[str, str], name: str, title: str
) -> Picture:
    """Two columns of accuracies, side by side for each value of ``by``."""
    figure, axes = canvas(5.2, 3.0, title)
    kinds = list(table[by].unique())
    looks = zip(series.items(), (-0.14, 0.14), (GREY, BLUE), "so", strict=True)
    for (column, label), offset, colour, marker in looks:
        across = table[by].map(kinds.index) + offset
        axes.scatter(across, table[column], s=12, c=colour, marker=marker, alpha=0.3, lw=0)
        means = table.groupby(by, sort=False)[column].mean()
        style = {"color": colour, "markeredgecolor": "white", "label": label}
        axes.plot(np.arange(len(kinds)) + offset, means, marker, markersize=9, **style)  # type: ignore[arg-type]
    name_ticks(axes, kinds)
    axes.set_xlim(-0.5, len(kinds) - 0.5)
    percent_axis(axes, table[list(series)].min().min())
    figure.legend(loc="outside lower center", ncols=2)
    return picture(figure, name, f"{title}: {' and '.join(series.values()).lower()}")


def grid(
    values: pd.DataFrame, name: str, title: str, description: str, *, signed: bool = False
) -> Picture:
    """A heat map, sized for its names."""
    margin = 0.3 + 0.075 * max(map(len, short(values.index, 24)))
    slanted = 0.035 * max(0, max(map(len, short(values.columns, 22))) - 10)
    height = 0.7 + 2 * slanted + 0.26 * max(3, values.shape[0])
    figure, axes = canvas(max(2.8, margin + 0.68 * values.shape[1]), height, title)
    heatmap(axes, values, signed=signed)
    return picture(figure, name, description)


def shown_cells(cells: pd.DataFrame, score: str) -> pd.DataFrame:
    """The largest classes, and the concepts whose ``score`` differs most among them."""
    sizes = cells.groupby("label", sort=False)["examples"].first()
    cells = cells[cells["label"].isin(sizes.nlargest(MOST_CLASSES).index)]
    spread = cells.groupby("concept", sort=False)[score].std().fillna(0)
    return cells[cells["concept"].isin(spread.nlargest(MOST_CONCEPTS).index)]


def class_maps(every: pd.DataFrame, titles: Mapping[str, str], study: str, caption: str) -> Figure:
    """A map of classes by concepts for each column. The second of them chooses what is shown."""
    cells = shown_cells(every, list(titles)[1])
    order = cells["label"].unique(), cells["concept"].unique()
    pictures = [
        grid(
            cells.pivot(index="label", columns="concept", values=column).loc[order],
            f"{study}-{column}",
            title,
            f"{title} for each class and concept",
        )
        for column, title in titles.items()
        if cells[column].notna().any()
    ]
    if len(cells) < len(every):
        caption += " These are the largest classes, and the concepts that tell them apart most."
    size = "small" if len(order[1]) < 6 else "medium" if len(order[1]) < 9 else "wide"
    return Figure(caption, pictures, size)

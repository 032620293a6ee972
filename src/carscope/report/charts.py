"""Kinds of chart that several sections draw."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator, PercentFormatter

from carscope.report.drawing import BLUE, GREY, canvas, heatmap, name_ticks, picture
from carscope.report.labelling import short
from carscope.report.notation import share
from carscope.report.parts import Figure, Picture, Table

MOST_CLASSES, MOST_CONCEPTS = 15, 12  # in a figure


def percent_axis(axes: Axes, lowest: float) -> None:
    axes.set_ylim(min(lowest, 0.9) - 0.02, 1.01)
    axes.yaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    axes.grid(axis="y")


def dots_and_means(
    axes: Axes, values: Any, kinds: Sequence[str], shift: float, **style: Any
) -> None:
    """Plot a Series faintly, and its means in ``style``. Its index holds each value's kind."""
    across = values.index.map(kinds.index) + shift
    axes.scatter(across, values, s=12, c=style["color"], marker=style["marker"], alpha=0.3, lw=0)
    axes.plot(np.arange(len(kinds)) + shift, values.groupby(level=0, sort=False).mean(), **style)
    name_ticks(axes, kinds)
    axes.set_xlim(-0.5, len(kinds) - 0.5)


def paired_dots(accuracies: pd.DataFrame, name: str, title: str, lead: str = "") -> Figure:
    """Draw two columns of accuracies, side by side for each value of the index."""
    figure, axes = canvas(5.2, 3.0, title)
    kinds = [*accuracies.index.unique()]
    for label, shift, colour, marker in zip(
        accuracies, (-0.14, 0.14), (GREY, BLUE), "so", strict=True
    ):
        style = {"color": colour, "marker": marker, "label": label, "mec": "white"}
        dots_and_means(axes, accuracies[label], kinds, shift, ms=9, linestyle="", **style)
    percent_axis(axes, accuracies.min().min())
    figure.legend(loc="outside lower center", ncols=2)
    drawn = picture(figure, name, f"{title}: {' and '.join(accuracies).lower()}")
    caption = f"{lead}Large marks are means, and each faint one is one concept in one draw."
    return Figure(caption, [drawn], "single")


def means_table(heading: str, means: pd.DataFrame) -> Table:
    rows = [[name, *(f"{mean:.1%}" for mean in row)] for name, *row in means.itertuples()]
    return Table("The same means.", [heading, *means], rows)


def grid(
    values: pd.DataFrame, name: str, title: str, description: str, *, signed: bool = False
) -> Picture:
    """Draw a heat map, sized for its names."""
    margin = 0.3 + 0.075 * max(map(len, short(values.index, 24)))
    slanted = 0.035 * max(0, max(map(len, short(values.columns, 22))) - 10)
    height = 0.7 + 2 * slanted + 0.26 * max(3, values.shape[0])
    figure, axes = canvas(max(2.8, margin + 0.68 * values.shape[1]), height, title)
    heatmap(axes, values, signed=signed)
    return picture(figure, name, description)


def shown_cells(cells: pd.DataFrame, score: str) -> pd.DataFrame:
    """Select the largest classes, and the concepts whose ``score`` differs most among them."""
    sizes = cells.groupby("label", sort=False)["examples"].first()
    cells = cells[cells["label"].isin(sizes.nlargest(MOST_CLASSES).index)]
    spread = cells.groupby("concept", sort=False)[score].std().fillna(0)
    return cells[cells["concept"].isin(spread.nlargest(MOST_CONCEPTS).index)]


def class_maps(every: pd.DataFrame, titles: Mapping[str, str], study: str, at: str = "") -> Figure:
    """Draw each column in ``titles`` by class and concept. The second chooses what is shown."""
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
    caption = f"Each class (rows) by each concept (columns){at}."
    if len(cells) < len(every):
        caption += " These are the largest classes, and the concepts that tell them apart most."
    size = "small" if len(order[1]) < 6 else "medium" if len(order[1]) < 9 else "wide"
    return Figure(caption, pictures, size)


def class_table(caption: str, cells: pd.DataFrame, titles: Mapping[str, str]) -> Table:
    """List the shares in the columns of ``titles``, by class and concept."""
    rows = [
        [f"{c['label']}, {c['concept']}", f"{c['examples']:,}", *(share(c[n]) for n in titles)]
        for c in cells.to_dict("records")
    ]
    return Table(caption, ["Class and concept", "Examples", *titles.values()], rows, "As a table")

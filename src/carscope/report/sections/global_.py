"""The class-by-concept map beside the truth (the paper's Table 1, Figures 5 and 13)."""

import numpy as np
import pandas as pd

from carscope.names import file_stem
from carscope.report.drawing import BLUE, GREY, ORANGE, canvas, heatmap, picture
from carscope.report.parts import (
    Figure,
    Finding,
    Picture,
    Section,
    Subject,
    Table,
    correlation,
    counted,
    quoted,
)
from carscope.studies._findings import Findings

COLUMNS = {"truth": ("Truth", GREY), "tcar": ("TCAR", BLUE), "tcav": ("TCAV", ORANGE)}
SCORES = {"r_tcar": "TCAR", "r_tcav": "TCAV", "r_tcav_logit": "TCAV on logits"}


def section(subject: Subject, findings: Findings) -> Section:
    layer, agreement = subject.layers[-1], findings.tables["global_agreement"]
    cells = findings.tables["global"]
    cells = cells[cells["layer"] == layer]
    draws = agreement["repeat"].nunique()
    by_class = [
        _bars(rows, position, label)
        for position, (label, rows) in enumerate(cells.groupby("label", sort=False))
    ]
    ranges = f" In brackets: lowest and highest over {counted(draws, 'draw')}." if draws > 1 else ""
    return Section(
        "Which classes go with which concepts",
        "TCAR is the share of a class's test examples that fall inside a concept's region. TCAV is "
        "the share whose class probability rises along the concept's vector. The truth is the "
        "share that have the concept.",
        [
            Figure(
                f"Each class (rows) by each concept (columns) at {layer}, for the first draw of "
                "the concept sets.",
                [_map(cells, column) for column in COLUMNS],
                size="small",
            ),
            Table(
                f"Pearson's r with the truth, over all {len(cells)} cells, for the first draw."
                + ranges,
                ["Layer", *SCORES.values()],
                [
                    [name, *(_with_range(rows[score]) for score in SCORES)]
                    for name, rows in agreement.groupby("layer", sort=False)
                ],
            ),
            Figure(
                f"The same scores at {layer}.", by_class, "small", folded_under="Class by class"
            ),
        ],
        _finding(cells, agreement[agreement["layer"] == layer]),
    )


def _with_range(by_draw: pd.Series) -> str:
    first = correlation(by_draw.iloc[0])
    if by_draw.count() < 2:
        return first
    return f"{first} ({correlation(by_draw.min())}\xa0to {correlation(by_draw.max())})"


def _finding(cells: pd.DataFrame, agreement: pd.DataFrame) -> Finding:
    r_tcar, r_tcav = agreement["r_tcar"].iloc[0], agreement["r_tcav"]
    worst = cells.loc[(cells["tcar"] - cells["truth"]).abs().idxmax()]
    headline = (
        "The regions give every class the same scores, so they cannot be compared with the truth."
        if np.isnan(r_tcar)
        else f"Regions match classes to their true concepts with r = {correlation(r_tcar)}."
    )
    spread = (
        f" ({correlation(r_tcav.min())} to {correlation(r_tcav.max())} over {len(r_tcav)} draws)"
        if r_tcav.count() > 1
        else ""
    )
    return Finding(
        headline,
        f"TCAV's r is {correlation(r_tcav.iloc[0])}{spread}. TCAR is furthest off for class "
        f"{quoted(worst['label'])} and {quoted(worst['concept'])}: {worst['tcar']:.2f}, where the "
        f"truth is {worst['truth']:.2f}.",
    )


def _map(cells: pd.DataFrame, column: str) -> Picture:
    grid = cells.pivot(index="label", columns="concept", values=column)
    grid = grid.loc[cells["label"].unique(), cells["concept"].unique()]
    title = COLUMNS[column][0]
    figure, axes = canvas(0.4 + 0.68 * grid.shape[1], 0.7 + 0.26 * grid.shape[0], title)
    heatmap(axes, grid)
    return picture(figure, f"global-{column}", f"{title} for each class and concept")


def _bars(rows: pd.DataFrame, position: int, label: str) -> Picture:
    figure, axes = canvas(3.1, 2.1, f"Class {label}")
    across = np.arange(len(rows))
    for shift, (column, (title, colour)) in zip((-0.26, 0, 0.26), COLUMNS.items(), strict=True):
        # The edge keeps a zero visible.
        axes.bar(across + shift, rows[column], 0.23, color=colour, edgecolor=colour, label=title)
    axes.set_xticks(across, rows["concept"], fontsize=7.5)
    axes.set(ylim=(-0.03, 1.02), yticks=[0, 0.5, 1])
    figure.legend(loc="outside lower center", ncols=3, fontsize=8, handlelength=1)
    name = f"global-class-{file_stem(position, label)}"
    return picture(figure, name, f"Truth, TCAR and TCAV of each concept for class {label}")

"""Saliency galleries and their correlations (the paper's Figures 6 and 15)."""

import math

import numpy as np
import pandas as pd
from matplotlib.figure import Figure as Drawing

from carscope.arrays import Array
from carscope.report.drawing import RULE, SIGNED, canvas, heatmap, picture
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

METHODS = {"integrated_gradients": "Integrated Gradients", "gradient_shap": "GradientShap"}
VANILLA = "vanilla"
ROWS = 5  # examples in one picture
WEAK = 0.25  # the paper's bound on |r| with vanilla attribution
STRONG = 0.5


def section(subject: Subject, findings: Findings) -> Section:
    concepts, pairs = findings.tables["attribution"], findings.tables["attribution_pairs"]
    arrays, names = findings.arrays, [*concepts["concept"], VANILLA]
    maps = np.concatenate([arrays["concepts"], arrays["vanilla"][None]])
    labels = [subject.classes[label] for label in arrays["labels"]]
    galleries = [
        _gallery(arrays["inputs"][rows], maps[:, rows], labels[rows], names, number + 1)
        for number, rows in enumerate(slice(s, s + ROWS) for s in range(0, len(labels), ROWS))
    ]
    count = counted(concepts["examples"].iloc[0], "test example")
    if concepts["examples"].iloc[0] < subject.model["examples"]["test"]:
        count = f"a subset of {count}"
    return Section(
        "Which inputs carry each concept",
        f"{METHODS[subject.parameters['attribution.method']]} shares out each concept's density at "
        f"{subject.layers[-1]} among the input's features, starting from a blank input. Vanilla "
        f"attribution does the same for the probability of the true class. Both ran on {count}.",
        [
            Figure(
                "Red features push an example towards the concept (for vanilla, its class) and "
                "blue ones away. The examples are drawn at random, one a class. Each map has its "
                "own scale, so compare patterns and not strengths.",
                galleries,
            ),
            Figure(
                "Pearson's r between attributions, over all examples and features.",
                [_correlations(concepts, pairs, names)],
                size="single",
            ),
            Table(
                "Pooled r is the paper's measure. It is also near zero when a concept's map copies "
                "the vanilla map for some examples and mirrors it for others, so the median |r| "
                "within one example is beside it. Attributions should add up to the change in "
                "density; the gap is a share of that change, and more attribution.steps narrow it.",
                ["Concept", "Pooled r with vanilla", "|r| within an example", "Gap"],
                [
                    [
                        row.concept,
                        correlation(row.r_vanilla),
                        correlation(row.example_r_vanilla),
                        f"{row.completeness_error:.2%}",
                    ]
                    for row in concepts.itertuples()
                ],
            ),
        ],
        _finding(concepts, pairs),
    )


def _finding(concepts: pd.DataFrame, pairs: pd.DataFrame) -> Finding:
    largest = concepts["r_vanilla"].abs().max()
    if math.isnan(largest):
        return Finding("The attributions are constant.", "They cannot be compared.")
    within = concepts["example_r_vanilla"]
    if largest >= WEAK:
        closest = concepts.loc[concepts["r_vanilla"].abs().idxmax(), "concept"]
        headline = f"Saliency for {quoted(closest)} overlaps the usual class saliency."
    elif within.max() >= STRONG:
        headline = "Concept saliency differs from class saliency overall, but shares its patterns."
    else:
        headline = "Concept saliency differs from the usual class saliency."
    detail = (
        f"Pooled over examples, their |r| is at most {correlation(largest)}. Within one example, "
        f"its median is {correlation(within.min())} to {correlation(within.max())}, by concept."
    )
    if (pairs["r"] > 0).any():
        pair = pairs.loc[pairs["r"].idxmax()]
        detail += (
            f" The most alike concepts are {quoted(pair['concept'])} and "
            f"{quoted(pair['other_concept'])} (r = {correlation(pair['r'])})."
        )
    return Finding(headline, detail)


def _correlations(concepts: pd.DataFrame, pairs: pd.DataFrame, names: list[str]) -> Picture:
    grid = np.full((len(names), len(names)), np.nan)
    for pair in pairs.itertuples():
        grid[names.index(pair.other_concept), names.index(pair.concept)] = pair.r
    grid[-1, :-1] = concepts["r_vanilla"]
    figure, axes = canvas(5.2, 0.5 + 0.45 * len(concepts))
    heatmap(axes, pd.DataFrame(grid, names, names).iloc[1:, :-1], signed=True)
    return picture(figure, "attribution-correlations", "Correlation of each pair of attributions")


def _gallery(
    inputs: Array, maps: Array, labels: list[str], names: list[str], number: int
) -> Picture:
    columns = len(names) + 1
    figure = Drawing(figsize=(0.72 * columns, 0.72 * len(inputs) + 0.3))
    top = 1 - 0.28 / figure.get_figheight()
    layout = {
        "left": 0.05,
        "right": 0.995,
        "bottom": 0.01,
        "top": top,
        "wspace": 0.06,
        "hspace": 0.06,
    }
    grid = figure.subplots(len(inputs), columns, squeeze=False, gridspec_kw=layout)
    for row, cells in enumerate(grid):
        cells[0].imshow(inputs[row].mean(axis=0), cmap="gray_r", vmin=0, vmax=1)
        cells[0].set_ylabel(labels[row], rotation=0, va="center", ha="right")
        for cell, values in zip(cells[1:], maps[:, row].sum(axis=1), strict=True):
            limit = np.abs(values).max() or 1
            cell.imshow(values, cmap=SIGNED, vmin=-limit, vmax=limit)
    for cell, name in zip(grid[0], ["input", *names], strict=True):
        cell.set_title(name, loc="center", fontsize=8, fontweight="normal")
    for cell in grid.flat:
        cell.set(xticks=[], yticks=[])
        cell.spines[:].set(visible=True, color=RULE)
    description = f"Saliency of each concept for examples of classes {', '.join(labels)}"
    return picture(figure, f"attribution-gallery-{number}", description)

"""Saliency galleries and their correlations (the paper's Figures 6 and 15)."""

import math

import numpy as np
import pandas as pd
from matplotlib.figure import Figure as Drawing

from carscope.method.gram import Array
from carscope.report.drawing import RULE, canvas, heatmap, picture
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
                "Attributions should add up to the change in density from the blank input. The gap "
                "is given as a share of that change; a higher attribution.steps narrows it.",
                ["Concept", "Gap"],
                [[row.concept, f"{row.completeness_error:.2%}"] for row in concepts.itertuples()],
                folded_under="Check: do the attributions add up?",
            ),
        ],
        _finding(concepts, pairs),
    )


def _finding(concepts: pd.DataFrame, pairs: pd.DataFrame) -> Finding:
    largest = concepts["r_vanilla"].abs().max()
    if math.isnan(largest):
        return Finding("The attributions are constant.", "They cannot be compared.")
    closest = concepts.loc[concepts["r_vanilla"].abs().idxmax()]
    headline = (
        "Concept saliency is not the usual class saliency."
        if largest < WEAK
        else f"Saliency for {quoted(closest['concept'])} overlaps the usual class saliency."
    )
    detail = (
        f"The strongest correlation between the two is r = {correlation(closest['r_vanilla'])}, "
        f"for {quoted(closest['concept'])}."
    )
    for wording, r in {"most alike": pairs["r"], "most opposed": -pairs["r"]}.items():
        if (r > 0).any():
            pair = pairs.loc[r.idxmax()]
            detail += (
                f" The {wording} concepts are {quoted(pair['concept'])} and "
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
            cell.imshow(values, cmap="RdBu_r", vmin=-limit, vmax=limit)
    for cell, name in zip(grid[0], ["input", *names], strict=True):
        cell.set_title(name, loc="center", fontsize=8, fontweight="normal")
    for cell in grid.flat:
        cell.set(xticks=[], yticks=[])
        cell.spines[:].set(visible=True, color=RULE)
    description = f"Saliency of each concept for examples of classes {', '.join(labels)}"
    return picture(figure, f"attribution-gallery-{number}", description)

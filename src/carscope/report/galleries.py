"""Examples drawn beside their attributions."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy.ndimage import uniform_filter

from carscope.report.drawing import BLUE, GREY, INK, MUTED, RULE, SIGNED, picture
from carscope.report.labelling import short, wrapped
from carscope.report.parts import Picture
from carscope.util.arrays import Array

SMALL = 32  # pixels a side; larger maps are smoothed, as single pixels cannot be seen


def gallery(
    kind: str, stacks: Sequence[Array], labels: Sequence[str], names: Sequence[str], number: int
) -> Picture:
    """Each stack is an example and then its maps, with the channels first in each."""
    large = kind == "series" or max(stacks[0].shape[2:]) > SMALL
    width, height = (1.9, 0.8) if kind == "series" else (1.15, 1.15) if large else (0.72, 0.72)
    row_labels = [short([label], 14)[0] for label in labels]
    margin = 0.12 + 0.068 * max(map(len, row_labels))
    titles = [wrapped(name, 16 if large else 11) for name in short(names, 32)]
    titles = titles if kind == "series" else [["input"], *titles]
    above = 0.15 + 0.13 * max(map(len, titles))
    figure = Figure(figsize=(width * len(titles) + margin, height * len(stacks) + above + 0.02))
    grid = _grid(figure, len(stacks), len(titles), margin / figure.get_figwidth(), above)
    for cells, stack, label in zip(grid, stacks, row_labels, strict=True):
        cells[0].set_ylabel(label, rotation=0, va="center", ha="right", fontsize=8)
        if kind == "image":
            draw_image(cells[0], stack[0])
        for cell, values in zip(cells[-len(names) :], stack[1:].sum(axis=1), strict=True):
            if kind == "image":
                _draw_map(cell, values)
            else:
                _draw_series(cell, stack[0], values)
    for cell, title in zip(grid[0], titles, strict=True):
        cell.set_title("\n".join(title), loc="center", fontsize=8, fontweight="normal")
    description = f"Saliency of each concept for examples of classes {', '.join(labels)}"
    return picture(figure, f"attribution-gallery-{number}", description)


def draw_image(axes: Axes, image: Array, like: Array | None = None) -> None:
    """Stretched to its own range, or that of ``like``, which undoes most of any normalisation."""
    like = image if like is None else like
    low, high = like.min(axis=(1, 2), keepdims=True), like.max(axis=(1, 2), keepdims=True)
    if low.min() >= 0 and high.max() <= 1:
        low, high = np.zeros(1), np.ones(1)
    shown = (image - low) / np.where(high > low, high - low, 1)
    if len(image) == 3:
        axes.imshow(np.moveaxis(shown, 0, -1).clip(0, 1))
    else:  # small images are mostly strokes, which read best as ink on paper
        small = max(image.shape[1:]) <= SMALL
        axes.imshow(shown[0], cmap="gray_r" if small else "gray", vmin=0, vmax=1)


def _grid(figure: Figure, rows: int, columns: int, left: float, above: float = 0.28) -> Array:
    """Framed cells, under ``above`` inches for titles."""
    top = 1 - above / figure.get_figheight()
    edges = {"left": left, "right": 0.995, "bottom": 0.01, "top": top}
    layout = {"wspace": 0.06, "hspace": 0.06, **edges}
    grid = figure.subplots(rows, columns, squeeze=False, gridspec_kw=layout)
    for cell in grid.flat:
        cell.set(xticks=[], yticks=[])
        cell.spines[:].set(visible=True, color=RULE)
    return grid


def _draw_map(axes: Axes, values: Array) -> None:
    if max(values.shape) > SMALL:
        values = uniform_filter(values, max(values.shape) // SMALL)
    limit = np.abs(values).max() or 1
    axes.imshow(values, cmap=SIGNED, vmin=-limit, vmax=limit)


def _draw_series(axes: Axes, example: Array, values: Array) -> None:
    limit, traces = np.abs(values).max() or 1, example[:3].T
    pad = 0.1 * (np.ptp(traces) or 1)
    extent = -0.5, len(values) - 0.5, traces.min() - pad, traces.max() + pad
    axes.imshow(values[None], SIGNED, vmin=-limit, vmax=limit, aspect="auto", extent=extent)
    axes.plot(traces, color=INK, linewidth=0.7)


def strip(kind: str, rows: Mapping[str, Sequence[Array]], title: str, name: str) -> Picture:
    """Rows of examples, each under a label."""
    figure = Figure(figsize=(4.2, 0.3 + (0.72 if kind == "image" else 0.55) * len(rows)))
    figure.text(0.005, 0.98, title, va="top", fontsize=10, fontweight="bold")
    grid = _grid(figure, len(rows), max(map(len, rows.values())), 0.16)
    for cells, (label, examples) in zip(grid, rows.items(), strict=True):
        cells[0].set_ylabel(
            label.replace(" ", "\n", 1), rotation=0, va="center", ha="right", fontsize=8
        )
        for cell, example in zip(cells, examples, strict=True):
            if kind == "image":
                draw_image(cell, example)
            else:
                cell.plot(example[:3].T, color=INK, linewidth=0.7)
    return picture(figure, name, f"{title}: examples {' and '.join(rows).lower()}")


def before_and_after(
    kind: str, pairs: Sequence[Array], titles: Sequence[str], name: str, description: str
) -> Picture:
    """Each pair is an example without the concept and with it. Series are drawn over each other."""
    figure = Figure(figsize=(7.2, 1.3))
    for number, (pair, title) in enumerate(zip(pairs, titles, strict=True)):
        left, width = number * 0.259 + 0.003, 0.097 if kind == "image" else 0.217
        figure.text(left + 0.1085, 0.98, title, ha="center", va="top", fontsize=8)
        if kind == "image":
            figure.text(
                left + 0.1085, 0.44, "\N{RIGHTWARDS ARROW}", ha="center", va="center", color=MUTED
            )
        for side, caption in enumerate(("without", "with")):
            if kind == "image" or not side:
                cell = figure.add_axes((left + side * 0.12, 0.14, width, 0.6), xticks=[], yticks=[])
                cell.spines[:].set(visible=True, color=GREY)
            colour = (MUTED, BLUE)[side]
            figure.text(
                left + 0.0485 + side * 0.12, 0.03, caption, ha="center", fontsize=8, color=colour
            )
            if kind == "image":
                draw_image(cell, pair[side], like=pair[0])
            else:
                cell.plot(pair[side, 0], color=colour, linewidth=0.7, alpha=1 - 0.5 * side)
    return picture(figure, name, description)


def with_saliency(kind: str, stacks: Sequence[Array], name: str, description: str) -> Picture:
    """In one row. Each stack is an example and its map."""
    each = 2 if kind == "image" else 1
    figure = Figure(figsize=(4.2, 0.95))
    figure.text(0.005, 0.98, description, va="top", fontsize=8)
    (cells,) = _grid(figure, 1, each * len(stacks), 0.005, 0.22)
    for own, (example, values) in zip(cells.reshape(-1, each), stacks, strict=True):
        if kind == "image":
            draw_image(own[0], example)
            _draw_map(own[1], values.sum(axis=0))
        else:
            _draw_series(own[0], example, values.sum(axis=0))
    return picture(figure, name, description)

"""Drawing examples, alone or beside their attributions, with one class for each form."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy.ndimage import uniform_filter

from carscope.examples.base import Form
from carscope.report.drawing import BLUE, GREY, INK, MUTED, RULE, SIGNED, picture
from carscope.report.labelling import short, wrapped
from carscope.report.parts import Picture
from carscope.util.arrays import Array

SMALL = 32  # pixels a side; larger maps are smoothed, as single pixels cannot be seen
SIDES = {"without": MUTED, "with": BLUE}  # of a pair


class Gallery(ABC):
    """A study's arrays of one form. Each is a stack of examples or maps, with channels first."""

    form: Form
    strip_height: float  # inches
    lead: Sequence[str]  # the titles of the cells that come before an example's maps
    is_wide: bool  # so that half of the page is too narrow for a row of them

    def __init__(self, arrays: Mapping[str, Array], prefix: str) -> None:
        start = f"{self.form}/{prefix}"
        self.stacks = {n.removeprefix(start): v for n, v in arrays.items() if n.startswith(start)}

    @abstractmethod
    def draw(self, axes: Axes, example: Array) -> None: ...

    @abstractmethod
    def draw_maps(self, cells: Array, example: Array, maps: Array) -> None: ...

    @abstractmethod
    def draw_pair(self, figure: Figure, left: float, pair: Array) -> None: ...

    @abstractmethod
    def cell_size(self, example: Array) -> tuple[float, float]: ...

    def saliencies(
        self, stacks: Sequence[Array], labels: Sequence[str], names: Sequence[str], number: int
    ) -> Picture:
        """Draw a row for each stack, which is an example and then a map for each of ``names``."""
        width, height = self.cell_size(stacks[0][0])
        row_labels = [short([label], 14)[0] for label in labels]
        margin = 0.12 + 0.068 * max(map(len, row_labels))
        titles = [wrapped(n, 16 if width > 1 else 11) for n in [*self.lead, *short(names, 32)]]
        above = 0.15 + 0.13 * max(map(len, titles))
        figure = Figure(figsize=(width * len(titles) + margin, height * len(stacks) + above + 0.02))
        grid = _grid(figure, len(stacks), len(titles), margin / figure.get_figwidth(), above)
        for cells, stack, label in zip(grid, stacks, row_labels, strict=True):
            _label_row(cells, label)
            self.draw_maps(cells, stack[0], stack[1:].sum(axis=1))
        for cell, title in zip(grid[0], titles, strict=True):
            cell.set_title("\n".join(title), loc="center", fontsize=8, fontweight="normal")
        description = f"Saliency of each concept for examples of classes {', '.join(labels)}"
        return picture(figure, f"attribution-gallery-{number}", description)

    def strip(
        self, rows: Mapping[str, Sequence[Array]], title: str, name: str, scale: float = 1
    ) -> Picture:
        """Draw rows of examples, each beside its label."""
        figure = Figure(figsize=(4.2 * scale, 0.3 + self.strip_height * scale * len(rows)))
        figure.text(0.005, 0.98, title, va="top", fontsize=10, fontweight="bold")
        grid = _grid(figure, len(rows), max(map(len, rows.values())), 0.16 / scale)
        for cells, (label, examples) in zip(grid, rows.items(), strict=True):
            _label_row(cells, label.replace(" ", "\n", 1))
            for cell, example in zip(cells, examples, strict=True):
                self.draw(cell, example)
        return picture(figure, name, f"{title}: examples {' and '.join(rows).lower()}")

    def pairs(
        self, titles: Sequence[str], name: str, description: str, sides: Sequence[str] = (*SIDES,)
    ) -> Picture:
        """Draw a stack under each title: an example without a concept, and with it."""
        figure = Figure(figsize=(7.2, 1.3))
        for rank, title in enumerate(titles):
            left = rank * 0.259 + 0.003
            figure.text(left + 0.1085, 0.98, title, ha="center", va="top", fontsize=8)
            self.draw_pair(figure, left, self.stacks[str(rank)])
            for side, (caption, colour) in enumerate(zip(sides, SIDES.values(), strict=True)):
                middle = left + 0.0485 + side * 0.12
                figure.text(middle, 0.03, caption, ha="center", fontsize=8, color=colour)
        return picture(figure, name, description)

    def with_saliency(self, name: str, description: str) -> Picture:
        """Draw all the stacks in one row. Each is an example and its map."""
        each, figure = len(self.lead) + 1, Figure(figsize=(4.2, 0.95))
        figure.text(0.005, 0.98, description, va="top", fontsize=8)
        grid = _grid(figure, 1, each * len(self.stacks), 0.005, 0.22).reshape(-1, each)
        for cells, stack in zip(grid, self.stacks.values(), strict=True):
            self.draw_maps(cells, stack[0], stack[1:].sum(axis=1))
        return picture(figure, name, description)


class ImageGallery(Gallery):
    """An image is drawn beside its maps, or beside the other of its pair."""

    form, strip_height, lead, is_wide = Form.IMAGE, 0.72, ("input",), False

    def draw(self, axes: Axes, example: Array, like: Array | None = None) -> None:
        """Stretch it to its own range, or that of ``like``, which undoes most normalisation."""
        like = example if like is None else like
        low, high = like.min(axis=(1, 2), keepdims=True), like.max(axis=(1, 2), keepdims=True)
        if low.min() >= 0 and high.max() <= 1:
            low, high = np.zeros(1), np.ones(1)
        shown = (example - low) / np.where(high > low, high - low, 1)
        if len(example) == 3:
            axes.imshow(np.moveaxis(shown, 0, -1).clip(0, 1))
        else:  # small images are mostly strokes, which read best as ink on paper
            small = max(example.shape[1:]) <= SMALL
            axes.imshow(shown[0], cmap="gray_r" if small else "gray", vmin=0, vmax=1)

    def draw_maps(self, cells: Array, example: Array, maps: Array) -> None:
        self.draw(cells[0], example)
        for cell, values in zip(cells[1:], maps, strict=True):
            if max(values.shape) > SMALL:
                values = uniform_filter(values, max(values.shape) // SMALL)
            limit = np.abs(values).max() or 1
            cell.imshow(values, cmap=SIGNED, vmin=-limit, vmax=limit)

    def draw_pair(self, figure: Figure, left: float, pair: Array) -> None:
        figure.text(left + 0.1085, 0.44, "\N{RIGHTWARDS ARROW}", ha="center", va="center", c=MUTED)
        for side, image in enumerate(pair):
            self.draw(_frame(figure, left + side * 0.12, 0.097), image, like=pair[0])

    def cell_size(self, example: Array) -> tuple[float, float]:
        return (1.15, 1.15) if max(example.shape[1:]) > SMALL else (0.72, 0.72)


class SeriesGallery(Gallery):
    """A series is drawn over each of its maps, or over the other of its pair."""

    form, strip_height, lead, is_wide = Form.SERIES, 0.55, (), True

    def draw(self, axes: Axes, example: Array) -> None:
        axes.plot(example[:3].T, color=INK, linewidth=0.7)

    def draw_maps(self, cells: Array, example: Array, maps: Array) -> None:
        pad = 0.1 * (np.ptp(traces := example[:3]) or 1)
        extent = -0.5, maps.shape[1] - 0.5, traces.min() - pad, traces.max() + pad
        for cell, values in zip(cells, maps, strict=True):
            limit = np.abs(values).max() or 1
            cell.imshow(values[None], SIGNED, vmin=-limit, vmax=limit, aspect="auto", extent=extent)
            self.draw(cell, example)

    def draw_pair(self, figure: Figure, left: float, pair: Array) -> None:
        cell = _frame(figure, left, 0.217)
        for series, colour, alpha in zip(pair, SIDES.values(), (1, 0.5), strict=True):
            cell.plot(series[0], color=colour, linewidth=0.7, alpha=alpha)

    def cell_size(self, example: Array) -> tuple[float, float]:
        return 1.9, 0.8


def gallery_of(arrays: Mapping[str, Array], prefix: str = "") -> Gallery | None:
    """Gather the arrays that are named by a form and then ``prefix``, if there are any."""
    galleries = ImageGallery(arrays, prefix), SeriesGallery(arrays, prefix)
    return next((gallery for gallery in galleries if gallery.stacks), None)


def _grid(figure: Figure, rows: int, columns: int, left: float, above: float = 0.28) -> Array:
    """Make framed cells, under ``above`` inches for titles."""
    top = 1 - above / figure.get_figheight()
    edges = {"left": left, "right": 0.995, "bottom": 0.01, "top": top}
    layout = {"wspace": 0.06, "hspace": 0.06, **edges}
    grid = figure.subplots(rows, columns, squeeze=False, gridspec_kw=layout)
    for cell in grid.flat:
        cell.set(xticks=[], yticks=[])
        cell.spines[:].set(visible=True, color=RULE)
    return grid


def _frame(figure: Figure, left: float, width: float) -> Axes:
    cell = figure.add_axes((left, 0.14, width, 0.6), xticks=[], yticks=[])
    cell.spines[:].set(visible=True, color=GREY)
    return cell


def _label_row(cells: Array, label: str) -> None:
    cells[0].set_ylabel(label, rotation=0, va="center", ha="right", fontsize=8)

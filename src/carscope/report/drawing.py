"""The look that all figures share."""

import base64
import io
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import matplotlib.style
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure
from matplotlib.transforms import Bbox
from PIL import Image

from carscope.report.labelling import short
from carscope.report.notation import share
from carscope.report.parts import Picture

INK, MUTED, RULE = "#1c2430", "#5b6675", "#dde2e8"
# Okabe and Ito's colours, which readers with colour blindness can tell apart.
BLUE, ORANGE, GREY = "#0072b2", "#e69f00", "#9aa3ad"
SIGNED = LinearSegmentedColormap.from_list("signed", ["#14508c", "white", "#b2182b"], N=255)
LARGEST_PNG = 100_000  # bytes
STAMP_HEIGHT = 0.14  # inches, below the figure
STYLE = {
    "font.size": 9,
    "text.color": INK,
    "text.parse_math": False,  # a name may hold dollar signs
    "axes.edgecolor": MUTED,
    "axes.labelcolor": MUTED,
    "axes.titlesize": 10,
    "axes.titleweight": "bold",
    "axes.titlelocation": "left",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "grid.color": RULE,
    "legend.frameon": False,
    "xtick.color": MUTED,
    "ytick.color": MUTED,
}


_stamp: ContextVar[str] = ContextVar("stamp", default="")


@contextmanager
def house_style(stamp: str) -> Iterator[None]:
    """Draw in the report's style, with ``stamp`` on each picture, as one may be seen alone."""
    with matplotlib.style.context(["default", STYLE]):  # and not the user's matplotlibrc
        token = _stamp.set(stamp)
        try:
            yield
        finally:
            _stamp.reset(token)


def canvas(width: float, height: float, title: str = "") -> tuple[Figure, Axes]:
    figure = Figure(figsize=(width, height), layout="constrained")
    axes = figure.subplots()
    axes.set_title(title)
    return figure, axes


def picture(figure: Figure, name: str, description: str) -> Picture:
    buffer, (width, height), frame = io.BytesIO(), figure.get_size_inches(), None
    if stamp := _stamp.get():
        frame = Bbox.from_extents(0, -STAMP_HEIGHT, width, height)
        look: dict[str, Any] = {"ha": "right", "va": "bottom", "color": MUTED, "size": 7}
        figure.text(0.995, -STAMP_HEIGHT / height, stamp, in_layout=False, **look)
    figure.savefig(buffer, format="png", dpi=200, bbox_inches=frame, metadata={"Software": None})
    return Picture(name, buffer.getvalue(), description, float(width))


def data_uri(png: bytes) -> str:
    """Encode a picture for the page. A photograph becomes a JPEG, which is a fifth of the size."""
    kind, content = "png", png
    if len(png) > LARGEST_PNG:
        buffer = io.BytesIO()
        Image.open(io.BytesIO(png)).convert("RGB").save(buffer, "JPEG", quality=85, subsampling=0)
        if buffer.tell() < len(png) / 2:
            kind, content = "jpeg", buffer.getvalue()
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


def name_ticks(axes: Axes, names: Iterable[str], start: float = 0, fontsize: float = 9) -> None:
    """Label the x axis with names, slanted if they would not fit side by side."""
    labels = short(names, 22)
    room = axes.figure.bbox.width / axes.figure.dpi / len(labels)  # inches
    crowded = max(map(len, labels)) * fontsize / 120 > room
    slant: dict[str, Any] = {"rotation": 30, "ha": "right", "rotation_mode": "anchor"}
    axes.set_xticks(
        np.arange(len(labels)) + start, labels, fontsize=fontsize, **(slant if crowded else {})
    )


def heatmap(axes: Axes, values: pd.DataFrame, *, signed: bool = False) -> None:
    """Draw numbers from 0 (or -1) to 1 as a grid of colours. NaN cells stay blank."""
    colours, low = (SIGNED, -1) if signed else ("Blues", 0)
    axes.pcolormesh(values, cmap=colours, vmin=low, vmax=1, edgecolors="white", linewidth=1)
    for (row, column), value in np.ndenumerate(values.to_numpy()):
        if not np.isnan(value):
            text, colour = share(value), "white" if abs(value) > 0.6 else INK
            axes.text(column + 0.5, row + 0.5, text, ha="center", va="center", color=colour)
    name_ticks(axes, values.columns, start=0.5, fontsize=8)
    axes.set_yticks(np.arange(values.shape[0]) + 0.5, short(values.index, 24))
    axes.invert_yaxis()
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)

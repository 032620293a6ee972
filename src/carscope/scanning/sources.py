"""Which candidates suit the examples: those of text, tables, images or series."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image

from carscope.examples.arrays import Series
from carscope.examples.audio import Clips
from carscope.scanning import appearance, marks, nuisances, photographs, tables, texts
from carscope.scanning.candidates import Proposal, Slice, together
from carscope.scanning.corpus import TextField
from carscope.scanning.grids import Grid
from carscope.scanning.subject import Scanned
from carscope.scanning.untested import Untested
from carscope.util.arrays import as_numpy
from carscope.util.pixels import CHANNELS
from carscope.util.wording import counted

SERIES, SMOOTH = 32, 0.5  # steps, and the correlation of neighbours, that make a row a series
NO_EDITS = (
    "No ready edit suits them, so nothing can be confirmed. Pass text as strings, tables as one "
    "DataFrame, images as PIL images or arrays, and series as arrays of floats."
)
UNFIT = "Their channels or type differ from the others'. Pass all the examples in one form."
UNSUITED = Proposal([], pd.DataFrame(), [Untested("the examples", "the examples", NO_EDITS)])


def propose_from_inputs(scanned: Scanned) -> Proposal:
    source, first = scanned.source, scanned.raw(0)
    if (table := table_of_inputs(scanned)).shape[1]:
        return tables.propose(scanned, table)
    if isinstance(first, str):
        return texts.propose(scanned, [TextField([*map(scanned.raw, range(len(scanned)))])])
    if isinstance(source, Clips):
        return Proposal(nuisances.of_series(), pd.DataFrame())
    if isinstance(first, Image.Image):
        return _on_grid(Grid(scanned, is_image=True))
    if not isinstance(values := as_numpy(first), np.ndarray):
        return UNSUITED
    if is_image(values, isinstance(source, Series)):
        return _on_grid(Grid(scanned, is_image=True))
    is_series = values.dtype.kind == "f" and values.ndim in (1, 2)
    return _on_grid(Grid(scanned, is_image=False)) if is_series else UNSUITED


def table_of_inputs(scanned: Scanned) -> pd.DataFrame:
    """Lay the examples out as a table. It has no columns unless they are rows of one."""
    first, table = as_numpy(scanned.raw(0)), None
    if scanned.source.has_columns:
        table = scanned.as_table()
    elif (
        isinstance(first, np.ndarray) and first.ndim == 1 and not isinstance(scanned.source, Clips)
    ):
        table = _as_table(scanned, first)
    return pd.DataFrame(index=range(len(scanned))) if table is None else table


def image_facts(scanned: Scanned) -> pd.DataFrame:
    if not isinstance(scanned.raw(0), Image.Image):
        return pd.DataFrame(index=range(len(scanned)))
    images = map(scanned.raw, range(len(scanned)))
    facts = [(*i.size, i.mode) if isinstance(i, Image.Image) else () for i in images]
    return pd.DataFrame(facts, columns=["image width", "image height", "image mode"])


def _on_grid(grid: Grid) -> Proposal:
    if len(grid.sample[0]) < 2 * marks.FEWEST:
        return UNSUITED
    measures = appearance.measures_of(grid)
    common = nuisances.of_images(grid, measures) if grid.is_image else nuisances.of_series()
    unfit = Untested(counted(grid.survey.unfit, "example"), "the examples", UNFIT)
    has_regions = grid.is_image and grid.side >= photographs.SMALLEST and grid.scanned.encoder
    marked = marks.marks(grid)
    slices = [Slice(c.name, c.subject, c.members) for c in marked if c.members is not None]
    proposal = together(
        Proposal([*marked, *common], pd.DataFrame(), [unfit] * bool(grid.survey.unfit), slices),
        photographs.propose(grid) if has_regions else Proposal(marks.patches(grid), pd.DataFrame()),
        appearance.propose(grid.scanned, measures),
    )
    return proposal._replace(candidates=[replace(c, fits=grid.fits) for c in proposal.candidates])


def is_image(values: Any, is_series: bool) -> bool:
    shape, kind = values.shape, values.dtype.kind
    if len(shape) == 3:
        return kind in "fiu" and (shape[0] in CHANNELS or shape[2] in CHANNELS)
    if len(shape) != 2 or min(shape) < 8 or is_series:
        return False
    return kind == "u" or (kind in "fi" and shape[0] == shape[1])


def _as_table(scanned: Scanned, first: Any) -> pd.DataFrame | None:
    """Read rows of numbers as a table, unless they are long and smooth or differ in length."""
    if (table := scanned.as_table()) is None:
        return None
    if first.dtype.kind == "f" and len(first) >= SERIES:
        with np.errstate(divide="ignore", invalid="ignore"):
            smoothness = table.iloc[:, 1:].corrwith(table.shift(axis=1)).median()
        if isinstance(scanned.source, Series) or smoothness > SMOOTH:
            return None
    return table

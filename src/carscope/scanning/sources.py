"""Which candidates suit the examples: those of text, tables, images or series."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image

from carscope.scanning import appearance, marks, nuisances, tables, texts
from carscope.scanning.candidates import Proposal
from carscope.scanning.grids import Grid
from carscope.scanning.subject import Scanned
from carscope.studies.shared.display import COLOURS
from carscope.util.arrays import as_numpy

SERIES, SMOOTH = 32, 0.5  # steps, and the correlation of neighbours, that make a row a series
NO_EDITS = (
    "No ready edit suits these examples, so nothing can be confirmed. Pass text as strings, and "
    "tables, images or series as one DataFrame, list or array."
)


def propose_from_inputs(scanned: Scanned) -> Proposal | None:
    """None if the examples are of no kind that can be edited."""
    source, first = scanned.source, scanned.raw(0)
    if source.raw and source.raw.table is not None:
        return tables.propose(scanned, source.raw.table.iloc[scanned.outputs.dataset.inputs.index])
    if isinstance(first, str):
        return texts.propose(scanned)
    if source.kind == "audio":
        return Proposal(nuisances.of_series(), pd.DataFrame())
    if isinstance(first, Image.Image):
        return _on_grid(Grid(scanned, is_image=True))
    if not isinstance(values := as_numpy(first), np.ndarray):
        return None
    if values.ndim == 1 and (rows := _as_table(scanned, values)) is not None:
        return tables.propose(scanned, rows)
    is_float = values.dtype.kind == "f"
    if _is_image(values.shape, source.kind) and (is_float or values.dtype == np.uint8):
        return _on_grid(Grid(scanned, is_image=True))
    return _on_grid(Grid(scanned, is_image=False)) if is_float and values.ndim in (1, 2) else None


def image_sizes(scanned: Scanned) -> pd.DataFrame:
    if not isinstance(scanned.raw(0), Image.Image):
        return pd.DataFrame(index=range(len(scanned)))
    sizes = [scanned.raw(row).size for row in range(len(scanned))]
    return pd.DataFrame(sizes, columns=["image width", "image height"])


def _on_grid(grid: Grid) -> Proposal | None:
    if len(grid.sample[0]) < 2 * marks.FEWEST:
        return None if grid.is_image else Proposal(nuisances.of_series(), pd.DataFrame())
    common = nuisances.of_images(grid) if grid.is_image else nuisances.of_series()
    measures, traits = appearance.propose(grid)
    found = [*marks.marks(grid), *common, *marks.patches(grid), *measures]
    return Proposal([replace(own, fits=grid.fits) for own in found], traits)


def _is_image(shape: tuple[int, ...], declared: str) -> bool:
    if len(shape) == 3:
        return shape[0] in COLOURS or shape[2] in COLOURS
    return len(shape) == 2 and shape[0] == shape[1] >= 8 and declared != "series"


def _as_table(scanned: Scanned, first: Any) -> pd.DataFrame | None:
    """Rows of numbers are a table's, unless they are long and smooth or differ in length."""
    rows = [np.asarray(as_numpy(scanned.raw(row))) for row in range(len(scanned))]
    if any(row.shape != first.shape for row in rows):
        return None
    table = pd.DataFrame(np.stack(rows))
    if first.dtype.kind == "f" and len(first) >= SERIES:
        with np.errstate(divide="ignore", invalid="ignore"):
            smoothness = table.iloc[:, 1:].corrwith(table.shift(axis=1)).median()
        if scanned.source.kind == "series" or smoothness > SMOOTH:
            return None
    return table.infer_objects()

"""Overall measures of an image or a series, which are candidates and also name clusters."""

import numpy as np
import pandas as pd

from carscope.scanning import metadata
from carscope.scanning.candidates import Kind, Proposal
from carscope.scanning.grids import Grid
from carscope.scanning.roles import relied_on
from carscope.scanning.subject import Scanned
from carscope.util import progress
from carscope.util.arrays import Array

WORDS = {  # for more of it, and for less
    "brightness": ("brighter", "darker"),
    "level": ("higher", "lower"),
    "contrast": ("more varied", "flatter"),
    "roughness": ("rougher", "smoother"),
    "colourfulness": ("more colourful", "greyer"),
    "redness": ("redder", "less red"),
    "greenness": ("greener", "less green"),
    "blueness": ("bluer", "less blue"),
}


def measures_of(grid: Grid) -> pd.DataFrame:
    values = map(grid.of, progress.track(range(len(grid.scanned)), "examples"))
    return pd.DataFrame([{} if v is None else measured(v, is_image=grid.is_image) for v in values])


def propose(scanned: Scanned, table: pd.DataFrame) -> Proposal:
    seen = table.iloc[scanned.proposing].reset_index(drop=True).dropna()
    traits = {
        word: sign * seen[name]
        for name in seen
        for word, sign in zip(WORDS[name], (1, -1), strict=True)
    }
    candidates = metadata.observed(scanned, table, Kind.MEASURE, relied_on("an overall measure"))
    slices = metadata.slices(scanned, table, Kind.MEASURE)
    return Proposal(candidates, pd.DataFrame(traits), slices=slices)


def measured(values: Array, *, is_image: bool) -> dict[str, float]:
    step = max(1, min(values.shape[:2]) // 64)
    values = np.nan_to_num(values[::step, ::step, : 3 if is_image else None].astype(np.float32))
    grey = values.mean(axis=2)
    measures = {
        "brightness" if is_image else "level": grey.mean(),
        "contrast": grey.std(),
        "roughness": abs(np.diff(grey, axis=1)).mean(),
    }
    if is_image and values.shape[2] == 3:
        casts = values.mean(axis=(0, 1)) - grey.mean()
        measures["colourfulness"] = np.ptp(values, axis=2).mean()
        measures |= dict(zip(("redness", "greenness", "blueness"), casts, strict=True))
    return {name: float(value) for name, value in measures.items()}

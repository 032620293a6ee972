"""Candidates from ``carscope.edits``: the common faults of photographs, series and audio."""

from typing import Any

import numpy as np
import pandas as pd

from carscope.edits.images import PLACES
from carscope.scanning.candidates import Candidate, Kind
from carscope.scanning.grids import Grid
from carscope.scanning.recipes import EditRecipe

TINTS = ("red", "orange", "yellow", "green", "cyan", "blue", "magenta")
LEGIBLE = 32  # pixels a side, below which text and compression mean nothing


def of_images(grid: Grid) -> list[Candidate]:
    first = grid.scanned.raw(int(grid.scanned.proposing[0]))
    side = min(first.size if grid.is_pillow else grid.shape[:2])
    shades = ("black", "white")
    edits: list[tuple[str, str, dict[str, Any]]] = [
        ("blur", "blur", {"radius": round(max(side / 100, 0.5), 1)}),
        *(
            (f"{colour} tint", "tint", {"colour": colour, "strength": 0.2})
            for colour in (*TINTS * (grid.shape[2] == 3), *shades)
        ),
    ]
    if side >= LEGIBLE:
        edits.append(("jpeg compression", "jpeg", {"quality": 20}))
        edits += [(f"{c} border", "border", {"width": 0.06, "colour": c}) for c in shades]
        edits += [
            (f"text overlay at the {at}", "overlay", {"text": "Sample 01", "at": at, "size": 0.12})
            for at in PLACES
        ]
    low, high = grid.limits
    limits = None
    if grid.sample[1].dtype != np.uint8 and (low.any() or (high != 1).any()):
        limits = [grid.as_example(own[None, None]).tolist() for own in (low, high)]
    return [
        Candidate(name, Kind.NUISANCE, edit, EditRecipe(edit, arguments, limits=limits))
        for name, edit, arguments in edits
    ]


def of_series() -> list[Candidate]:
    edits = [
        ("noise", "noise", {"size": 0.2}),
        ("rising drift", "drift", {"size": 1.0}),
        ("falling drift", "drift", {"size": -1.0}),
        ("lower gain", "gain", {"decibels": -6.0}),
        ("higher gain", "gain", {"decibels": 6.0}),
    ]
    return [
        Candidate(name, Kind.NUISANCE, edit, EditRecipe(edit, own)) for name, edit, own in edits
    ]


def traits(grid: Grid) -> pd.DataFrame:
    """How each example of the grid's sample looks, in words for more of it and for less."""
    values = grid.sample[1]
    step = max(1, min(values.shape[1:3]) // 64)
    values = np.nan_to_num(values[:, ::step, ::step].astype(np.float32))
    grey = values.mean(axis=3)
    level = "brighter" if grid.is_image else "higher", "darker" if grid.is_image else "lower"
    found = {
        level: grey.mean(axis=(1, 2)),
        ("more varied", "flatter"): grey.std(axis=(1, 2)),
        ("rougher", "smoother"): abs(np.diff(grey, axis=2)).mean(axis=(1, 2)),
    }
    if grid.is_image and values.shape[3] == 3:
        casts = (values - grey[..., None]).mean(axis=(1, 2))
        names = ("redder", "less red"), ("greener", "less green"), ("bluer", "less blue")
        found |= dict(zip(names, casts.T, strict=True))
        found["more colourful", "greyer"] = np.ptp(values, axis=3).mean(axis=(1, 2))
    signed = {
        name: sign * own
        for pair, own in found.items()
        for name, sign in zip(pair, (1, -1), strict=True)
    }
    return pd.DataFrame(signed)

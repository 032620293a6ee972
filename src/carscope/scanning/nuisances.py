"""Candidates from ``carscope.edits``: the common faults of photographs, series and audio."""

from typing import Any

import numpy as np

from carscope.edits.images import PLACES
from carscope.scanning.candidates import Candidate, Kind
from carscope.scanning.grids import Grid
from carscope.scanning.recipes import EditRecipe
from carscope.scanning.roles import UNSEEN

TINTS = ("red", "orange", "yellow", "green", "cyan", "blue", "magenta")
LEGIBLE = 32  # pixels a side, below which text and compression mean nothing
OF_SERIES = {
    "noise": EditRecipe("noise", {"size": 0.2}),
    "rising drift": EditRecipe("drift", {"size": 1.0}),
    "falling drift": EditRecipe("drift", {"size": -1.0}),
    "lower gain": EditRecipe("gain", {"decibels": -6.0}),
    "higher gain": EditRecipe("gain", {"decibels": 6.0}),
}


def of_images(grid: Grid) -> list[Candidate]:
    first = grid.scanned.raw(int(grid.scanned.proposing[0]))
    side = min(first.size if grid.is_pillow else grid.shape[:2])
    shades = ("black", "white")
    edits: list[tuple[str, str, dict[str, Any]]] = [
        ("blur", "blur", {"radius": round(max(side / 100, 0.5), 1)}),
        *(
            (f"{colour} tint", "tint", {"colour": colour, "strength": 0.2})
            for colour in (*TINTS * (grid.shape[2] >= 3), *shades)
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
    limits: list[Any] | None = grid.survey.deep_limits
    if grid.sample[1].dtype != np.uint8 and (low.any() or (high != 1).any()):
        limits = [grid.as_example(end[None, None]).tolist() for end in (low, high)]
    return [
        Candidate(name, Kind.NUISANCE, edit, UNSEEN, EditRecipe(edit, arguments, limits=limits))
        for name, edit, arguments in edits
    ]


def of_series() -> list[Candidate]:
    return [
        Candidate(name, Kind.NUISANCE, edit.name, UNSEEN, edit) for name, edit in OF_SERIES.items()
    ]

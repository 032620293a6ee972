"""Candidates from ``carscope.edits``: the common faults of photographs, series and audio."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from carscope.edits.images import PLACES
from carscope.examples.base import copied
from carscope.scanning.appearance import measured
from carscope.scanning.candidates import Candidate, Kind
from carscope.scanning.grids import Grid
from carscope.scanning.recipes import EditRecipe
from carscope.scanning.roles import SEEN_FAULT, UNSEEN
from carscope.scanning.screening import associations

TINTS = ("red", "orange", "yellow", "green", "cyan", "blue", "magenta")
LEGIBLE = 32  # pixels a side, below which text and compression mean nothing
TRIED, NOTICEABLE = 24, 0.4  # images; standard deviations by which an edit moves a measure
TELLING = 0.03  # of the outputs' variance within classes
OF_SERIES = {
    "noise": EditRecipe("noise", {"size": 0.2}),
    "rising drift": EditRecipe("drift", {"size": 1.0}),
    "falling drift": EditRecipe("drift", {"size": -1.0}),
    "lower gain": EditRecipe("gain", {"decibels": -6.0}),
    "higher gain": EditRecipe("gain", {"decibels": 6.0}),
}


def of_images(grid: Grid, measures: pd.DataFrame) -> list[Candidate]:
    """``measures`` has the overall measures of every image, which show who has a fault."""
    side = grid.side
    shades = ("black", "white")
    edits: list[tuple[str, str, dict[str, Any]]] = [
        ("blur", "blur", {"radius": round(max(side / 100, 0.5), 1)}),
        *(
            (f"{colour} tint", "tint", {"colour": colour, "strength": 0.2})
            for colour in (*TINTS * (grid.shape[2] >= 3), *shades)
        ),
    ]
    if measures.get("colourfulness", pd.Series(0)).max() > 0:
        edits.append(("loss of colour", "grey", {}))
    if side >= LEGIBLE:
        edits += [("closer framing", "crop", {"share": 0.12}), ("wider aspect", "widen", {})]
        edits.append(("jpeg compression", "jpeg", {"quality": 20}))
        edits += [(f"{c} border", "border", {"width": 0.06, "colour": c}) for c in shades]
        edits += [
            (f"text overlay at the {at}", "overlay", {"text": "Sample 01", "at": at, "size": 0.12})
            for at in PLACES
        ]
    recipes = {
        name: EditRecipe(edit, arguments, limits=grid.edit_limits)
        for name, edit, arguments in edits
    }
    return [_as_seen(grid, measures, name, recipe) for name, recipe in recipes.items()]


def _as_seen(grid: Grid, measures: pd.DataFrame, name: str, recipe: EditRecipe) -> Candidate:
    """Make the candidate, whose members are any images that look as if they had the edit."""
    scanned, edit = grid.scanned, recipe.concept().add
    assert edit
    rows, before = (values[:TRIED] for values in grid.sample)
    after = np.stack([grid.laid_out(edit(copied(scanned.raw(row)))) for row in rows])
    candidate = Candidate(name, Kind.NUISANCE, recipe.name, UNSEEN, recipe)
    changed = (after != before).any(axis=3)
    if recipe.name == "grey":  # an image that has no colour makes no pair
        candidate.among = (measures["colourfulness"] > 0).to_numpy()
    if (places := changed.sum(axis=0) >= changed.any(axis=(1, 2)).sum() / 2).mean() < 0.5:
        return replace(candidate, places=places)
    edited = pd.DataFrame([measured(values, is_image=True) for values in after])
    plain = measures.iloc[rows].reset_index(drop=True)
    shifts = (edited - plain).mean() / (np.hypot(edited.std(), plain.std()) + 1e-9)
    if abs(shifts).max() < NOTICEABLE:
        return candidate
    measure = abs(shifts).idxmax()
    values, typical = (np.sign(shifts[measure]) * some[measure] for some in (measures, edited))
    # Members are as far along that measure as some edited images. The outputs choose the cut.
    cuts = np.quantile(values.iloc[scanned.proposing].dropna(), np.linspace(0.2, 0.95, 16))
    cuts = [cut for cut in cuts if scanned.is_common(values.to_numpy() >= cut)]
    has = values.to_numpy()[:, None] >= np.array(cuts)
    has = has[:, [values[some].median() >= typical.quantile(0.1) for some in has.T]]
    if not has.size:
        return candidate
    strengths = associations(scanned, has[scanned.proposing] * 1.0, within=True)
    if strengths.max() < TELLING:
        return candidate
    return replace(candidate, members=has[:, strengths.argmax()], grounds=SEEN_FAULT)


def of_series() -> list[Candidate]:
    return [
        Candidate(name, Kind.NUISANCE, edit.name, UNSEEN, edit) for name, edit in OF_SERIES.items()
    ]

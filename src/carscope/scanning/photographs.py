"""Candidates in photographs: the background, the framing, and objects and textures anywhere."""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import chain, islice
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import csc_array

from carscope.concepts.edits import Edit, Edits
from carscope.edits.photographs import Cutouts, background_graft
from carscope.edits.subjects import Marked
from carscope.edits.transplants import by_class, checksum
from carscope.errors import InputError
from carscope.scanning import metadata
from carscope.scanning.candidates import SURROUNDINGS, Candidate, Kind, Proposal, Slice
from carscope.scanning.editing import Editor
from carscope.scanning.grids import Grid
from carscope.scanning.patches import encoder_for, patch_maps
from carscope.scanning.recipes import MARKED, EditRecipe
from carscope.scanning.regions import IN_BACKGROUND, Region
from carscope.scanning.roles import relied_on, suspect
from carscope.scanning.screening import associations, forward_selection
from carscope.util.arrays import Array
from carscope.vision.cutouts import hidden, outlined
from carscope.vision.encoders import ReferenceEncoder
from carscope.vision.naming import names_of
from carscope.vision.pictures import painted

SMALLEST = 64  # pixels a side
MOST_OFF, MOST_ON, MOST_WIDENED = 16, 3, 6  # regions: off the subject, on it, and in further ways
CLARITY = 6  # a power. An artefact is there or not, where a shade of skin is a matter of degree
OVERLAP = 0.1  # of a region on the subject, where no swap of surroundings reaches it
LESS_APT = 0.5  # its surroundings are tested only if they do twice what a region does by itself
FEWEST_DONORS, MOST_DONORS, STORED, SHOWN = 6, 60, 24, 6  # images
HIDDEN = 0.05  # of the edited examples, for those with the subject hidden
BACKGROUND = suspect("It lies off the subject, which was the same on both sides of the test.")
FRAMING = suspect("It is how the photograph was framed, and not what it shows.")
NOT_BY_PASTING = (
    "No edit of its pixels showed this effect. The model may read something that comes with it, "
    "such as one clinic's camera."
)
ADJUSTED = " The effect is adjusted for the regions that explain more of the outputs."
WITH_SURROUNDINGS = (
    "The edit moves all that surrounds the subject in these images, so the model may read "
    "something else that they have in common."
)
CENTRE_ONLY = (
    "No subject stands out in these images, so what fills their centre was taken for it. If that "
    "is wrong, give subject: a box or a mask for each."
)


def propose(grid: Grid) -> Proposal:
    scanned, (encoder, notes) = grid.scanned, encoder_for(grid)
    maps = patch_maps(grid, encoder)
    regions, clear = _likeliest([Region(grid, maps, n) for n in range(maps.members.shape[1])])
    names = dict.fromkeys(regions, "")
    if regions and isinstance(encoder, ReferenceEncoder):
        try:
            crops = [region.crops() for region in regions]
            names = dict(zip(regions, names_of(crops, scanned.hints.vocabulary), strict=True))
        except InputError as error:
            notes.append(f"The regions have no names. {error}")
    counts, objects = Counter[str](), dict[Region, Candidate]()
    for region, what in names.items():
        counts[name := f"{what or 'something'} {region.place}"] += 1
        objects[region] = _object(region, name + f" ({counts[name]})" * (counts[name] > 1))
    by_content = {checksum(scanned.raw(row)): row for row in range(len(scanned))}

    def mask_of(example: Any) -> Array:
        return maps.subjects[by_content[checksum(example)]]

    def with_donors(rows: Array) -> Edits:
        donors = scanned.donors(rows[maps.regions[rows, 0, 0] >= 0])
        return by_class(donors, background_graft(donors.read, mask_of, grid.edit_limits))

    def hiding(example: Any) -> Any:
        return painted(partial(hidden, mask=mask_of(example)), example, grid.edit_limits)

    marks = scanned.hints.subjects
    marked = None if marks is None else Marked.of(scanned.raw, marks, grid.edit_limits)
    arguments = {MARKED: True} if marked else {}
    recipe = EditRecipe("background", arguments, limits=grid.edit_limits, marked=marked)
    about = _background_name(names), Kind.BACKGROUND, "background", BACKGROUND, recipe
    background = Candidate(*about, is_promised=True, edits_from=with_donors)
    framing = pd.DataFrame(
        {"share of the image that the subject fills": maps.subjects.mean(axis=(1, 2))}
    )
    framing = framing if maps.stands_out else framing.iloc[:, :0]
    # A weak spot has no card to check its name by, and names on the subject are often wrong.
    named = [c for region, c in objects.items() if names[region] and c.grounds.accuse]
    slices = [Slice(c.name, c.subject, c.members) for c in named if c.members is not None]
    # A region may bring more than its own pixels, so the first few are tested in two more ways.
    off_subject = [region for region in regions if region.is_off_subject]
    wider = [_with_surroundings(objects[r], r, mask_of, recipe) for r in off_subject[:MOST_WIDENED]]
    # Where a swap can move all of a region, any further association is due to the subjects.
    clear = [r for r in clear if r.on_subject >= OVERLAP or not maps.stands_out]
    wider += [_as_observed(objects[region], clear[:n]) for n, region in enumerate(clear)]
    return Proposal(
        [
            background,
            *objects.values(),
            *wider * bool(scanned.labelled.any()),
            *metadata.observed(scanned, framing, Kind.MEASURE, FRAMING),
        ],
        pd.DataFrame(),
        slices=[*slices, *metadata.slices(scanned, framing, Kind.MEASURE)],
        notes=notes + [CENTRE_ONLY] * (not maps.stands_out),
        hiding=hiding,
    )


def without_subject(editor: Editor, hiding: Edit) -> tuple[dict[str, float], list[str]]:
    """Measure how well the model does with the subject hidden, on held-out images."""
    scanned = editor.scanned
    rows = scanned.compared[: int(HIDDEN * editor.budget)]
    if not (scanned.kind.exclusive and scanned.labelled.any()):
        return {}, []
    if isinstance(results := editor.run([(row, hiding) for row in rows.tolist()]), str):
        return {}, []
    classes = scanned.classes[rows]
    right = [
        scanned.kind.correct(logits, scanned.labels[rows], 0)
        for logits in (scanned.logits[rows], results[0])
    ]
    whole, without = pd.DataFrame(np.transpose(right)).groupby(classes).mean().mean()
    note = (
        f"With the subject hidden, balanced accuracy on {len(rows)} held-out images is "
        f"{without:.0%}. It is {whole:.0%} with the subject, "
        f"and chance is {1 / len(np.unique(classes)):.0%}."
    )
    return {"scan/balanced_accuracy": whole, "scan/balanced_accuracy_hidden": without}, [note]


def _likeliest(regions: list[Region]) -> tuple[list[Region], list[Region]]:
    """Choose those whose members' outputs differ most, within classes or at all.

    Also return the few of them that explain the outputs by being clearly there or not.
    """
    scanned = regions[0].grid.scanned
    rows = scanned.proposing
    regions = [
        region
        for region in regions
        if scanned.is_common(region.members)
        and min(region.donors[half].sum() for half in (rows, scanned.testing)) >= FEWEST_DONORS
        and not region.members[rows].all()
    ]
    has = np.array([region.members[rows] for region in regions], float).reshape(-1, len(rows)).T
    # A rare region explains little of the variance, however much it does to its members.
    strengths = (
        associations(scanned, has, within=True) + associations(scanned, has, within=False) / 3
    )
    preferences = np.array([r.maps.clarity[r.number] for r in regions]) ** CLARITY
    order = np.argsort(-strengths / np.sqrt(has.var(axis=0)), kind="stable")
    off = [place for place in order if regions[place].is_off_subject]
    on = [place for place in order if place not in off]
    # Artefacts come together, so the first few each add to those before them.
    picks = partial(forward_selection, scanned, csc_array(has[:, off]), within=True)
    clear, plain = (
        [off[n] for n in islice(picks(preferences=weights), MOST_WIDENED)]
        for weights in (preferences[off], 1)
    )
    off = [*dict.fromkeys([*chain(*zip(clear, plain, strict=False)), *clear, *off])]
    return [regions[n] for n in (*off[:MOST_OFF], *on[:MOST_ON])], [regions[n] for n in clear]


def _object(region: Region, name: str) -> Candidate:
    scanned, limits = region.grid.scanned, region.grid.edit_limits
    grounds = relied_on("part of the subject")
    if region.is_off_subject:
        grounds = suspect(f"It lies off the subject, in {1 - region.on_subject:.0%} of its area.")

    def outlines() -> Array:
        rows = region.clearest(scanned.testing)[:SHOWN]
        return np.array(
            [outlined(region.picture(r).resize((112, 112)), region.mask(r)) for r in rows]
        )

    def stored() -> Array:
        return region.cutouts(np.arange(len(scanned)), STORED).stacked()

    return Candidate(
        *(name, Kind.OBJECT, name, grounds, EditRecipe("cutouts", {}, stored, limits)),
        members=region.members,
        among=~region.members,
        edits_from=lambda rows: Edits(Cutouts.of(region.cutouts(rows, MOST_DONORS), limits).sides),
        outlines=outlines,
    )


def _as_observed(pasted: Candidate, earlier: list[Region]) -> Candidate:
    """It must add to the ``earlier`` ones, or plain skin would be blamed for lacking a ruler."""
    return replace(
        pasted,
        recipe=None,
        among=None,
        beside=[region.members for region in earlier],
        also=[],
        is_fallback=True,
        caveat=NOT_BY_PASTING + ADJUSTED * bool(earlier),
    )


def _with_surroundings(
    pasted: Candidate, region: Region, mask_of: Callable[[Any], Array], background: EditRecipe
) -> Candidate:
    limits, every = region.grid.edit_limits, np.arange(len(region.members))
    return replace(
        pasted,
        name=f"{SURROUNDINGS} {pasted.name}",
        recipe=replace(
            background, name="scenes", pattern=lambda: region.scenes(every, STORED).stacked()
        ),
        edits_from=lambda rows: Edits(
            Cutouts.of(region.scenes(rows, MOST_DONORS), limits, mask_of).sides
        ),
        also=[],
        aptness=LESS_APT,
        caveat=WITH_SURROUNDINGS,
    )


def _background_name(names: dict[Region, str]) -> str:
    """Name it by the wide regions that go most with the outputs."""
    wide = [what for region, what in names.items() if what and region.place == IN_BACKGROUND]
    examples = " or ".join([*dict.fromkeys(wide)][:2])
    return f"the background (such as {examples})" if wide else "the background"

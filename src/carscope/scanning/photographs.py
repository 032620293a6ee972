"""Candidates in photographs: the background, the framing, and objects and textures anywhere."""

from collections import Counter
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import cycle, islice
from typing import Any

import numpy as np
import pandas as pd
from numpy.lib.stride_tricks import sliding_window_view
from PIL import Image
from scipy import ndimage
from scipy.sparse import csc_array

from carscope.concepts.edits import Edit, Edits
from carscope.edits.photographs import Cutouts, background_graft, cutout
from carscope.edits.transplants import by_class, checksum
from carscope.errors import InputError
from carscope.scanning import metadata
from carscope.scanning.candidates import Candidate, Kind, Proposal, Slice
from carscope.scanning.editing import Editor
from carscope.scanning.grids import Grid
from carscope.scanning.patches import PatchMaps, encoder_for, patch_maps
from carscope.scanning.recipes import EditRecipe
from carscope.scanning.roles import relied_on, suspect
from carscope.scanning.screening import associations, forward_selection
from carscope.scanning.subject import Scanned
from carscope.util.arrays import Array
from carscope.vision.cutouts import hidden, outlined
from carscope.vision.encoders import SIDE, ReferenceEncoder
from carscope.vision.naming import CROPS, names_of
from carscope.vision.pictures import as_picture, painted
from carscope.vision.subjects import FINE, from_centre, resized

SMALLEST = 64  # pixels a side
FEWEST_PATCHES, MOST_PASTED = 2, SIDE**2 // 3  # that make a donor; that a donor gives
OFF_SUBJECT = 0.5  # the share of a region on the subject, below which it lies off it
MOST_OFF, MOST_ON, MOST_DONORS, STORED, SHOWN = 16, 3, 60, 24, 6  # regions; regions; images
EDGE, CORNER, WIDE = 0.8, 1.1, 0.12  # distances from the centre; a share of an image
HIDDEN = 0.05  # of the edited examples, for those with the subject hidden
BACKGROUND = suspect("It lies off the subject, which was the same on both sides of the test.")
FRAMING = suspect("It is how the photograph was framed, and not what it shows.")
FEWEST_DONORS, MOST_OBSERVED = 6, 3  # images in each half; regions
NOT_BY_PASTING = (
    "Pasting its pixels did not show this effect. The model may read something that comes with it, "
    "such as one clinic's camera."
)
CENTRE_ONLY = (
    "No subject stands out in these images, so what fills their centre was taken for it. If that "
    "is wrong, give subject: a box or a mask for each."
)


@dataclass(frozen=True, eq=False)
class Region:
    """Patches that look alike, wherever they are."""

    grid: Grid
    maps: PatchMaps
    number: int

    @cached_property
    def patches(self) -> Array:
        return self.maps.regions == self.number

    @cached_property
    def members(self) -> Array:
        return self.maps.members[:, self.number]

    @cached_property
    def donors(self) -> Array:
        """The members that have enough of it to cut out."""
        return self.members & (self.patches.sum(axis=(1, 2)) >= FEWEST_PATCHES)

    @cached_property
    def on_subject(self) -> float:
        """The share of its patches that lie on their image's subject."""
        shares = self.maps.subjects.reshape(-1, SIDE, FINE // SIDE, SIDE, FINE // SIDE).mean(
            axis=(2, 4)
        )
        return float(shares[self.patches & self.donors[:, None, None]].mean())

    def picture(self, row: int) -> Image.Image:
        return as_picture(self.grid.scanned.raw(row), self.grid.edit_limits)

    def clearest(self, rows: Array) -> list[int]:
        """List the members among these rows, from the one that shows it best."""
        rows = rows[self.donors[rows]]
        depths = np.sort(np.where(self.patches, self.maps.depths, 0)[rows].reshape(len(rows), -1))
        return rows[np.argsort(-depths[:, -3:].sum(axis=1), kind="stable")].tolist()

    def mask(self, row: int) -> Array:
        """Its patches in one image, but never so many that little of another image is left."""
        density = ndimage.gaussian_filter(self.patches[row] * self.maps.depths[row], 1.5)
        density = np.where(self.patches[row], density, -np.inf)
        kept = self.patches[row] & (density >= np.sort(density, axis=None)[-MOST_PASTED])
        pieces = ndimage.label(kept, np.ones((3, 3)))[0]
        sizes = np.bincount(pieces[kept], minlength=1)
        return resized(kept & (3 * sizes[pieces] >= sizes.max()), FINE) > 0.3  # with no specks

    def cutouts(self, rows: Array, most: int) -> Array:
        """Cut it out of members, each with a placebo from a non-member of the same class."""
        scanned, cut = self.grid.scanned, []
        random, lacking = scanned.random(f"placebos {self.number}"), rows[~self.members[rows]]
        clearest = self.clearest(rows)
        for row in random.permutation(clearest[: max(len(clearest) // 2, most)])[:most]:
            alike = lacking[scanned.classes[lacking] == scanned.classes[row]]
            # The placebo should hold as much of a subject as the donor does.
            others, mask = random.choice(alike if len(alike) else lacking, 6), self.mask(row)
            shares = self.maps.subjects[[row, *others]][:, mask].mean(axis=1)
            placebo = others[abs(shares[1:] - shares[0]).argmin()]
            cut.append(cutout(self.picture(row), self.picture(placebo), mask))
        return np.stack(cut)

    def crops(self) -> list[Image.Image]:
        """Cut out the squares that it fills best, with as little else of the subject as can be."""
        clearest, is_off = self.clearest(self.grid.scanned.proposing), self.on_subject < OFF_SUBJECT
        cells = int(np.clip(np.sqrt(self.patches[clearest].sum(axis=(1, 2)).mean()) * 1.2, 3, 5))
        squares = []
        for row in clearest[: max(4 * CROPS, len(clearest) // 3)]:
            subject = resized(self.maps.subjects[row], SIDE) * ~self.patches[row] * is_off
            gains = sliding_window_view(self.patches[row] - 2 * subject, (cells, cells)).sum(
                axis=(2, 3)
            )
            squares.append((gains.max(), row, np.unravel_index(gains.argmax(), gains.shape)[::-1]))
        crops = []
        for _, row, corner in islice(cycle(sorted(squares, reverse=True)), CROPS):
            scale = np.tile((picture := self.picture(row)).size, 2) / SIDE
            crops.append(picture.crop((*(np.array([*corner, *np.add(corner, cells)]) * scale),)))
        return crops

    @property
    def place(self) -> str:
        if self.on_subject >= OFF_SUBJECT:
            return "on the subject"
        places = self.patches[self.donors].sum(axis=0)
        to_edge = abs((np.indices((SIDE, SIDE)) + 0.5) * 2 / SIDE - 1).max(axis=0)
        if np.average(from_centre(SIDE), weights=places) >= CORNER:
            return "in the corners"
        if np.average(to_edge, weights=places) >= EDGE:
            return "near the edge"
        return (
            "in the background"
            if self.patches[self.donors].mean() >= WIDE
            else "beside the subject"
        )


def propose(grid: Grid) -> Proposal:
    scanned, (encoder, notes) = grid.scanned, encoder_for(grid)
    maps = patch_maps(grid, encoder)
    regions = _likeliest([Region(grid, maps, number) for number in range(maps.members.shape[1])])
    names = dict.fromkeys(regions, "")
    if regions and isinstance(encoder, ReferenceEncoder):
        try:
            crops = [region.crops() for region in regions]
            names = dict(zip(regions, names_of(crops, scanned.hints.vocabulary), strict=True))
        except InputError as error:
            notes.append(f"The regions have no names. {error}")
    counts, objects = Counter[str](), []
    for region, what in names.items():
        counts[name := f"{what or 'something'} {region.place}"] += 1
        objects.append(_object(region, name + f" ({counts[name]})" * (counts[name] > 1)))
    by_content = {checksum(scanned.raw(row)): row for row in range(len(scanned))}

    def mask_of(example: Any) -> Array:
        return maps.subjects[by_content[checksum(example)]]

    def with_donors(rows: Array) -> Edits:
        donors = scanned.donors(rows[maps.regions[rows, 0, 0] >= 0])
        return by_class(donors, background_graft(donors.read, mask_of, grid.edit_limits))

    def hiding(example: Any) -> Any:
        return painted(partial(hidden, mask=mask_of(example)), example, grid.edit_limits)

    recipe = EditRecipe("background", limits=grid.edit_limits)
    about = _background_name(names), Kind.BACKGROUND, "background", BACKGROUND, recipe
    background = Candidate(*about, is_promised=True, edits_from=with_donors)
    framing = pd.DataFrame(
        {"share of the image that the subject fills": maps.subjects.mean(axis=(1, 2))}
    )
    framing = framing if maps.stands_out else framing.iloc[:, :0]
    slices = [
        Slice(c.name, c.subject, region.members) for c, region in zip(objects, names, strict=True)
    ]
    return Proposal(
        [
            background,
            *objects,
            *_as_observed(scanned, objects),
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
    whole, without = (
        pd.Series(scanned.kind.correct(logits, scanned.labels[rows], 0))
        .groupby(classes)
        .mean()
        .mean()
        for logits in (scanned.logits[rows], results[0])
    )
    note = (
        f"With the subject hidden, balanced accuracy on {len(rows)} held-out images is "
        f"{without:.0%}. It is {whole:.0%} with the subject, "
        f"and chance is {1 / len(np.unique(classes)):.0%}."
    )
    return {"scan/balanced_accuracy": whole, "scan/balanced_accuracy_hidden": without}, [note]


def _likeliest(regions: list[Region]) -> list[Region]:
    """Choose those whose members' outputs differ most, within classes or at all."""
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
    ordered = [
        regions[place] for place in np.argsort(-strengths / np.sqrt(has.var(axis=0)), kind="stable")
    ]
    off = [region for region in ordered if region.on_subject < OFF_SUBJECT]
    return off[:MOST_OFF] + [region for region in ordered if region not in off][:MOST_ON]


def _object(region: Region, name: str) -> Candidate:
    scanned, limits = region.grid.scanned, region.grid.edit_limits
    is_readable, off = region.maps.regions[:, 0, 0] >= 0, 1 - region.on_subject
    grounds = relied_on("part of the subject")
    if region.on_subject < OFF_SUBJECT:
        grounds = suspect(f"It lies off the subject, in {off:.0%} of its area.")

    def with_donors(rows: Array) -> Edits:
        return Edits(Cutouts.of(region.cutouts(rows[is_readable[rows]], MOST_DONORS), limits).sides)

    stored = region.cutouts(np.flatnonzero(is_readable), STORED)
    shown = [
        outlined(region.picture(row).resize((112, 112)), region.mask(row))
        for row in region.clearest(scanned.testing)[:SHOWN]
    ]
    about = (
        name,
        Kind.OBJECT,
        name,
        grounds,
        EditRecipe("cutouts", {}, stored, limits),
        region.members,
    )
    return Candidate(
        *about, among=~region.members, edits_from=with_donors, outlines=np.array(shown)
    )


def _as_observed(scanned: Scanned, objects: list[Candidate]) -> list[Candidate]:
    """Propose a few regions by their members too, as they may bring more than their pixels."""
    suspects = [candidate for candidate in objects if candidate.grounds.accuse]
    if not (suspects and scanned.labelled.any()):
        return []
    has = csc_array(np.array([c.members for c in suspects]).T[scanned.proposing])
    chosen = (
        suspects[n] for n in islice(forward_selection(scanned, has, within=True), MOST_OBSERVED)
    )
    return [
        replace(c, recipe=None, among=None, is_fallback=True, caveat=NOT_BY_PASTING) for c in chosen
    ]


def _background_name(names: dict[Region, str]) -> str:
    """Name it by the wide regions that go most with the outputs."""
    wide = [what for region, what in names.items() if what and region.place == "in the background"]
    return (
        f"the background, such as {' or '.join([*dict.fromkeys(wide)][:2])}"
        if wide
        else "the background"
    )

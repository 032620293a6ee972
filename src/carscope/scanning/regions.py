"""One region of the scanned photographs: who has it, where it lies, and its pixels."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import cycle, islice

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from PIL import Image
from scipy import ndimage

from carscope.edits.photographs import cutout, surroundings
from carscope.scanning.grids import Grid
from carscope.scanning.patches import NO_REGION, PatchMaps
from carscope.util.arrays import Array
from carscope.vision.encoders import SIDE
from carscope.vision.naming import CROPS
from carscope.vision.pictures import as_picture
from carscope.vision.subjects import FINE, by_patch, from_centre, resized

FEWEST_PATCHES, MOST_PASTED = 2, SIDE**2 // 3  # that make a donor; that a donor gives
OFF_SUBJECT = 0.5  # the share of a region on the subject, below which it lies off it
EDGE, CORNER, WIDE = 0.8, 1.1, 0.12  # distances from the centre; a share of an image
IN_BACKGROUND = "in the background"


class OnDemand:
    """Donors' pixels, each made when it is first used. Most candidates use only a few."""

    def __init__(
        self, make: Callable[[int, Array], Array], donors: list[tuple[int, Array]]
    ) -> None:
        self._made, self._count = cache(lambda number: make(*donors[number])), len(donors)

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, number: int) -> Array:
        return self._made(number)

    def stacked(self) -> Array:
        return np.stack([*map(self._made, range(self._count))])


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
        return float(by_patch(self.maps.subjects[self.donors])[self.patches[self.donors]].mean())

    @property
    def is_off_subject(self) -> bool:
        return self.on_subject < OFF_SUBJECT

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

    def cutouts(self, rows: Array, most: int) -> OnDemand:
        """Cut it out of members, each with a placebo from a non-member of the same class."""

        def cut(row: int, others: Array) -> Array:
            # The placebo should hold as much of a subject as the donor does.
            shares = self.maps.subjects[[row, *others]][:, mask := self.mask(row)].mean(axis=1)
            placebo = others[abs(shares[1:] - shares[0]).argmin()]
            return cutout(self.picture(row), self.picture(placebo), mask)

        return OnDemand(cut, self._donors(rows, most))

    def scenes(self, rows: Array, most: int) -> OnDemand:
        """Take members' whole backgrounds, each with that of a non-member of the same class."""

        def take(row: int, others: Array) -> Array:
            both = [others[0], row]
            return surroundings([*map(self.picture, both)], [*self.maps.subjects[both]])

        return OnDemand(take, self._donors(rows, most))

    def _donors(self, rows: Array, most: int) -> list[tuple[int, Array]]:
        """Draw clear members among these rows, each with a few non-members to choose among."""
        scanned, rows = self.grid.scanned, rows[self.maps.regions[rows, 0, 0] != NO_REGION]
        random, lacking = scanned.random(f"placebos {self.number}"), rows[~self.members[rows]]
        clearest, drawn = self.clearest(rows), []
        for row in random.permutation(clearest[: max(len(clearest) // 2, most)])[:most]:
            alike = lacking[scanned.classes[lacking] == scanned.classes[row]]
            drawn.append((row, random.choice(alike if len(alike) else lacking, 6)))
        return drawn

    def crops(self) -> list[Image.Image]:
        """Cut out the squares that it fills best, with as little else of the subject as can be."""
        clearest, is_off = self.clearest(self.grid.scanned.proposing), self.is_off_subject
        cells = int(np.clip(np.sqrt(self.patches[clearest].sum(axis=(1, 2)).mean()) * 1.2, 3, 5))
        squares = []
        for row in clearest[: max(4 * CROPS, len(clearest) // 3)]:
            subject = resized(self.maps.subjects[row], SIDE) * ~self.patches[row] * is_off
            windows = sliding_window_view(self.patches[row] - 2 * subject, (cells, cells))
            gains = windows.sum(axis=(2, 3))
            squares.append((gains.max(), row, np.unravel_index(gains.argmax(), gains.shape)[::-1]))
        crops = []
        for _, row, corner in islice(cycle(sorted(squares, reverse=True)), CROPS):
            scale = np.tile((picture := self.picture(row)).size, 2) / SIDE
            crops.append(picture.crop((*(np.array([*corner, *np.add(corner, cells)]) * scale),)))
        return crops

    @property
    def place(self) -> str:
        if not self.is_off_subject:
            return "on the subject"
        places = self.patches[self.donors].sum(axis=0)
        to_edge = abs((np.indices((SIDE, SIDE)) + 0.5) * 2 / SIDE - 1).max(axis=0)
        if np.average(from_centre(SIDE), weights=places) >= CORNER:
            return "in the corners"
        if np.average(to_edge, weights=places) >= EDGE:
            return "near the edge"
        return IN_BACKGROUND if self.patches[self.donors].mean() >= WIDE else "beside the subject"

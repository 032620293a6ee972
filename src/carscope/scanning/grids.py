"""Images and series as one array, so that the same places can be compared between examples."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from carscope.scanning.recipes import EditRecipe, resampled
from carscope.scanning.subject import Scanned
from carscope.util import progress
from carscope.util.arrays import Array, as_numpy
from carscope.util.pixels import has_channels_first, in_plain_mode, limits_in_use

LARGEST_SIDE = 256  # pixels
MOST_EXAMPLES, MOST_VALUES = 600, 60_000_000  # held at once


class Survey(NamedTuple):
    """What one look at every example shows."""

    unfit: int  # how many are of another form than the first
    sizes_differ: bool
    transparent: bool
    deep_limits: list[float] | None  # black and white, in the PIL images of more than 8 bits


@dataclass(frozen=True, eq=False)
class Grid:
    """Reads each example as (height, width, channels). A series has a height of 1."""

    scanned: Scanned
    is_image: bool

    @cached_property
    def _first(self) -> Any:
        return self.scanned.raw(int(self.scanned.proposing[0]))

    @cached_property
    def _first_form(self) -> tuple[Any, Any]:
        return getattr(self._first, "shape", None), getattr(self._first, "dtype", None)

    @property
    def is_pillow(self) -> bool:
        return isinstance(self._first, Image.Image)

    @cached_property
    def _channels_first(self) -> bool:
        shape: tuple[int, ...] = () if self.is_pillow else np.shape(self._first)
        if self.is_image:
            return has_channels_first(shape)
        return len(shape) == 2 and shape[0] < shape[1]

    @cached_property
    def shape(self) -> tuple[int, ...]:
        height, width, channels = self._turned(self._first).shape
        if self.is_pillow:
            return min(height, LARGEST_SIDE), min(width, LARGEST_SIDE), channels
        return height, width, channels

    @cached_property
    def survey(self) -> Survey:
        unfit, sizes, transparent, ends = 0, set(), False, []
        for example in map(self.scanned.raw, progress.track(range(len(self.scanned)), "examples")):
            if not self.fits(example):
                unfit += 1
            elif not self.is_pillow:
                sizes.add(np.shape(example))
            elif limits := limits_in_use([example]):
                ends += limits
            elif example.has_transparency_data and not transparent:
                transparent = np.asarray(example.convert("RGBA"))[..., 3].min() < 255
        return Survey(unfit, len(sizes) > 1, transparent, [min(ends), max(ends)] if ends else None)

    def fits(self, example: Any) -> bool:
        """Whether it has the first one's form, at whatever size."""
        if self.is_pillow or isinstance(example, Image.Image):
            return self.is_pillow and isinstance(example, Image.Image)
        if (
            type(example) is type(self._first)
            and hasattr(example, "dtype")
            and (example.shape, example.dtype) == self._first_form
        ):
            return bool(math.prod(example.shape))
        if np.ndim(example) != np.ndim(self._first) or not np.prod(np.shape(example)):
            return False
        values, first = self._turned(example), self._turned(self._first)
        return (values.shape[2], values.dtype.kind) == (first.shape[2], first.dtype.kind)

    def of(self, row: int) -> Array | None:
        example = self.scanned.raw(row)
        return self.laid_out(example) if self.fits(example) else None

    @cached_property
    def sample(self) -> tuple[Array, Array]:
        """Some of the proposing rows, and their values."""
        most = np.clip(MOST_VALUES // np.prod(self.shape), 50, MOST_EXAMPLES)
        by_row = {row: self.of(row) for row in self.scanned.proposing[:most].tolist()}
        kept = {row: values for row, values in by_row.items() if values is not None}
        values = np.stack([*kept.values()]) if kept else np.empty((0, *self.shape))
        return np.array([*kept], int), values

    @cached_property
    def limits(self) -> tuple[Array, Array]:
        """Each channel's black and white."""
        values, channels = self.sample[1], self.shape[2]
        if values.dtype == np.uint8:
            return np.zeros(channels), np.full(channels, 255.0)
        low, high = (end(values, axis=(0, 1, 2)).astype(float) for end in (np.nanmin, np.nanmax))
        if self.is_image and low.min() >= 0 and high.max() <= 1:
            return np.zeros(channels), np.ones(channels)
        return low, np.where(high > low, high, low + 1)

    @cached_property
    def edit_limits(self) -> list[Any] | None:
        """Black and white, unless an edit of images can tell them from the type."""
        low, high = self.limits
        if self.sample[1].dtype != np.uint8 and (low.any() or (high != 1).any()):
            return [self.as_example(end[None, None]).tolist() for end in (low, high)]
        return self.survey.deep_limits

    @cached_property
    def side(self) -> int:
        """An image's shorter side, in pixels."""
        return min(self._first.size if self.is_pillow else self.shape[:2])

    def laid_out(self, example: Any) -> Array:
        return resampled(self._turned(example), self.shape)

    def as_example(self, values: Array) -> Array:
        """Turn values from the grid's layout back into that of the examples."""
        if self.is_pillow:
            return values
        values = np.moveaxis(values, -1, 0) if self._channels_first else values
        sizes = np.delete(values.shape, [] if self.is_image else [int(self._channels_first)])
        return values.reshape(sizes[: len(np.shape(self._first))])

    def stamp(self, pattern: Array, tolerance: float) -> EditRecipe:
        any_size = {"any_size": True} if self.survey.sizes_differ else {}
        arguments = {"tolerance": tolerance} | any_size
        return EditRecipe("stamp", arguments, self.as_example(pattern), self.survey.deep_limits)

    def _turned(self, example: Any) -> Array:
        if isinstance(example, Image.Image):  # one may be grey among others in colour
            plain = in_plain_mode(example, self.survey.deep_limits)
            return np.asarray(plain.convert("RGBA" if self.survey.transparent else "RGB"))
        values = np.asarray(as_numpy(example))
        values = np.moveaxis(values, 0, -1) if self._channels_first else values
        return np.atleast_3d(values) if self.is_image else values.reshape(1, len(values), -1)

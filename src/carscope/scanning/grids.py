"""Images and series as one array, so that the same places can be compared between examples."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from PIL import Image

from carscope.scanning.recipes import resampled
from carscope.scanning.subject import Scanned
from carscope.studies.shared.display import COLOURS
from carscope.util.arrays import Array, as_numpy

LARGEST_SIDE = 256  # pixels
MOST_EXAMPLES, MOST_VALUES = 600, 60_000_000  # held at once


@dataclass(frozen=True, eq=False)
class Grid:
    """Each example as (height, width, channels). A series has a height of 1."""

    scanned: Scanned
    is_image: bool

    @cached_property
    def _first(self) -> Any:
        return self.scanned.raw(int(self.scanned.proposing[0]))

    @property
    def is_pillow(self) -> bool:
        return isinstance(self._first, Image.Image)

    @cached_property
    def _channels_first(self) -> bool:
        shape: tuple[int, ...] = () if self.is_pillow else np.shape(self._first)
        if self.is_image:
            return len(shape) == 3 and shape[0] in COLOURS
        return len(shape) == 2 and shape[0] < shape[1]

    @cached_property
    def shape(self) -> tuple[int, ...]:
        height, width, channels = self._turned(self._first).shape
        if self.is_pillow:  # a photograph may be grey among others in colour
            return min(height, LARGEST_SIDE), min(width, LARGEST_SIDE), 3
        return height, width, channels

    def fits(self, example: Any) -> bool:
        if self.is_pillow:
            return example.mode in ("L", "RGB")
        return np.shape(example) == np.shape(self._first)

    def of(self, row: int) -> Array | None:
        example = self.scanned.raw(row)
        return resampled(self._turned(example), self.shape) if self.fits(example) else None

    @cached_property
    def sample(self) -> tuple[Array, Array]:
        """Some of the proposing rows, and their values."""
        most = np.clip(MOST_VALUES // np.prod(self.shape), 50, MOST_EXAMPLES)
        found = {row: self.of(row) for row in self.scanned.proposing[:most].tolist()}
        kept = {row: values for row, values in found.items() if values is not None}
        values = np.stack([*kept.values()]) if kept else np.empty((0, *self.shape))
        return np.array([*kept], int), values

    @cached_property
    def limits(self) -> tuple[Array, Array]:
        """Each channel's black and white."""
        values, channels = self.sample[1], self.shape[2]
        if values.dtype == np.uint8:
            return np.zeros(channels), np.full(channels, 255.0)
        low, high = (own(values, axis=(0, 1, 2)).astype(float) for own in (np.nanmin, np.nanmax))
        if self.is_image and low.min() >= 0 and high.max() <= 1:
            return np.zeros(channels), np.ones(channels)
        return low, np.where(high > low, high, low + 1)

    def as_example(self, values: Array) -> Array:
        """From the grid's layout back to that of the examples."""
        if self.is_pillow:
            return values
        values = np.moveaxis(values, -1, 0) if self._channels_first else values
        sizes = iter(
            values.shape if self.is_image else np.delete(values.shape, int(self._channels_first))
        )
        return values.reshape([next(sizes) for _ in np.shape(self._first)])

    def _turned(self, example: Any) -> Array:
        values = np.asarray(example if isinstance(example, Image.Image) else as_numpy(example))
        values = np.moveaxis(values, 0, -1) if self._channels_first else values
        return np.atleast_3d(values) if self.is_image else values.reshape(1, len(values), -1)

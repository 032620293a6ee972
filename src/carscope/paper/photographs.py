"""Photographs that stay compressed until a batch of them is needed."""

import io
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import BinaryIO

import numpy as np
from PIL import Image, ImageDraw

from carscope.readers.images import cropped, read_image
from carscope.util.arrays import Array


@dataclass(frozen=True, eq=False)
class Photographs:
    """Image files, indexed like an array of (examples, colours, side, side) bytes."""

    content: Callable[[int], bytes]  # a row's file, which may be empty
    sizes: Array  # of those files
    side: int
    mode: str = "RGB"

    @classmethod
    def packed(
        cls, opener: Callable[[], BinaryIO], sizes: Array, side: int, mode: str = "RGB"
    ) -> "Photographs":
        """Read them from one file that holds them end to end."""
        starts = np.cumsum(sizes) - sizes

        def content(row: int) -> bytes:
            with opener() as file:
                file.seek(starts[row])
                return file.read(sizes[row])

        return cls(content, sizes, side, mode)

    def __len__(self) -> int:
        return len(self.sizes)

    def __getitem__(self, rows: Array) -> Array:
        return _stacked([cropped(self.whole(row), [self.side]) for row in rows])

    def augmented(self, rows: Array) -> Array:
        """A random crop and flip of each, drawn from torch's generator."""
        from torchvision.transforms import v2

        vary = v2.Compose([v2.RandomResizedCrop(self.side), v2.RandomHorizontalFlip()])
        return _stacked([vary(self.whole(row)) for row in rows])

    def whole(self, row: int) -> Image.Image:
        return read_image(io.BytesIO(self.content(row)), self.mode)

    def files(self) -> Iterator[bytes]:
        return map(self.content, range(len(self)))


@dataclass(frozen=True, eq=False)
class Scenery:
    """What it takes to cut each subject out of its photograph and lay it on another scene."""

    scenes: Photographs
    masks: Photographs  # by row; empty where there is none
    boxes: Array  # by row: left, top, right and bottom, in pixels; or NaN
    frames: Array  # by row: the photograph's width and height

    def outlined_by(self, rows: Array) -> Array:
        """Say what outlines each row's subject: "mask", "box" or nothing."""
        boxed = np.isfinite(self.boxes[rows]).all(axis=1)
        return np.select([self.masks.sizes[rows] > 0, boxed], ["mask", "box"], "")

    def subjects(self, rows: Array) -> Array:
        """(rows, 1, side, side): 1 on the subject and 0 elsewhere, cropped as its photograph is."""
        outlines = [cropped(self._outline(row), [self.masks.side]) for row in rows]
        return np.stack([np.asarray(outline, np.float32) for outline in outlines])[:, None] / 255

    def pasted(self, images: Array, rows: Array, scenes: Array) -> Array:
        subjects = self.subjects(rows)
        return subjects * images + (1 - subjects) * (self.scenes[scenes].astype(np.float32) / 255)

    def _outline(self, row: int) -> Image.Image:
        frame = int(self.frames[row, 0]), int(self.frames[row, 1])
        if self.masks.sizes[row]:
            return self.masks.whole(row).resize(frame)
        outline, (left, top, right, bottom) = Image.new("L", frame), self.boxes[row].round()
        ImageDraw.Draw(outline).rectangle(
            (left, top, max(left, right - 1), max(top, bottom - 1)), fill=255
        )
        return outline


def _stacked(images: list[Image.Image]) -> Array:
    return np.stack([np.atleast_3d(np.asarray(image)) for image in images]).transpose(0, 3, 1, 2)

"""Cutting an example's subject out of its photograph, and laying it on another scene."""

from dataclasses import dataclass

import numpy as np
from PIL import Image, ImageDraw

from carscope.paper.photographs import Photographs
from carscope.readers.images import cropped
from carscope.util.arrays import Array


@dataclass(frozen=True, eq=False)
class Scenery:
    scenes: Photographs
    masks: Photographs  # by row; empty where there is none
    boxes: Array  # by row: left, top, right and bottom, in pixels; or NaN
    frames: Array  # by row: the photograph's width and height

    def outlined_by(self, rows: Array) -> Array:
        """ "mask", "box" or "" for each row."""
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

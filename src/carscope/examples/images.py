"""PIL images."""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image

from carscope.errors import InputError
from carscope.examples.base import Collator, Examples, Form, Recipient, Shown
from carscope.examples.stacking import stacked_items
from carscope.pytorch.batch import Batch
from carscope.pytorch.nested import tensors_in
from carscope.util.arrays import Array
from carscope.util.pixels import as_seen, on_white

SAMPLE, THUMBNAIL = 32, 224  # images, among which the usual mode is found; pixels


class Images(Examples):
    @classmethod
    def of(cls, values: Any, what: str, recipient: Recipient) -> Examples | None:
        if not (isinstance(values, list) and isinstance(values[0], Image.Image)):
            return None
        return cls(len(values), values.__getitem__, recipient).in_usual_mode()

    def in_usual_mode(self) -> "Images":
        """Convert each image to the mode of most, unless the preprocessing sees to that."""
        if self.recipient.preprocess is None:
            return self
        convert = _converter(self.read, self.count, self.tensors)
        return replace(self, read=lambda index: convert(self.read(index)))

    def tensors(self, selected: Any) -> Any:
        if (preprocess := self.recipient.preprocess) is None:
            raise InputError("The examples are images. Pass the model's transform as preprocess.")
        if isinstance(preprocess, Collator):
            return preprocess([*selected])
        return stacked_items([*map(preprocess, selected)], "images")

    def batch(self, index: Array) -> Batch:
        # One photograph is open at a time, as a batch of them at full size may not fit in memory.
        return self.collate(map(self.read, index), len(index))

    def as_table(self, index: Array | None = None) -> pd.DataFrame | None:
        return None

    def shown(self, pair: list[Any]) -> Shown | None:
        if not all(isinstance(image, Image.Image) for image in pair):
            return None
        pair = as_seen(pair)
        small = pair[0].copy()
        small.thumbnail((THUMBNAIL, THUMBNAIL))
        stack = np.stack([np.asarray(image.resize(small.size)) for image in pair])
        return Shown(form=Form.IMAGE, values=np.moveaxis(stack, 3, 1) / 255)


def _converter(
    read: Callable[[int], Any], count: int, prepare: Callable[[list[Any]], Any]
) -> Callable[[Any], Any]:
    """``prepare`` makes the model's input from a list of images."""
    is_needed: dict[str, bool] = {}

    @cache
    def usual() -> str:
        places = np.unique(np.linspace(0, count - 1, SAMPLE).astype(int)).tolist()
        modes = Counter(getattr(read(place), "mode", None) for place in places)
        return next((mode for mode in ("RGB", "L") if 2 * modes[mode] >= len(places)), "")

    def shapes(image: Image.Image) -> list[Any] | None:
        try:
            made = prepare([image])
        except Exception:  # if the converted image fails too, the real read reports it
            return None
        arrays = [made] if hasattr(made, "shape") else tensors_in(made).values()
        return [array.shape for array in arrays]

    def converted(image: Any) -> Any:
        # Pillow would clip a 16-bit image, whose scale only its owner knows.
        if not isinstance(image, Image.Image) or image.mode.startswith(("I", "F")):
            return image
        if usual() in ("", image.mode):
            return image
        if image.mode not in is_needed:
            wanted = shapes(on_white(image, usual()))
            is_needed[image.mode] = wanted is not None and shapes(image) != wanted
        return on_white(image, usual()) if is_needed[image.mode] else image

    return converted

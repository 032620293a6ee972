"""Bringing images of several modes, such as RGB, RGBA and grey, to one."""

from collections import Counter
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from PIL import Image

from carscope.pytorch.nested import tensors_in

SAMPLE = 32  # images, among which the usual mode is found


def on_white(image: Image.Image, mode: str) -> Image.Image:
    """In that mode, as a viewer shows it."""
    if image.has_transparency_data:
        paper = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(paper, image.convert("RGBA"))
    return image.convert("RGB").convert(mode)


def in_usual_mode(
    read: Callable[[int], Any], count: int, prepare: Callable[[list[Any]], Any]
) -> Callable[[Any], Any]:
    """A function that converts an image to the mode of most, if ``prepare`` does not see to that.

    ``prepare`` makes the model's input from a list of images.
    """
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

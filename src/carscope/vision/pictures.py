"""Images of any form as Pillow pictures, and painting on them without changing that form."""

from typing import Any

import numpy as np
import torch
from PIL import Image

from carscope.errors import InputError
from carscope.util.arrays import Array, as_numpy
from carscope.util.pixels import (
    CHANNELS,
    Paint,
    as_bytes,
    changed_by,
    has_channels_first,
    in_plain_mode,
    limits_of,
    repainted,
    with_change,
)

# Black and white: two numbers for a PIL image, and for an array two that are laid out like it.
Range = list[Any] | None


def as_picture(example: Any, limits: Range = None) -> Image.Image:
    if isinstance(example, Image.Image):
        return in_plain_mode(example, limits).convert("RGB")
    pixels = _channels_last(_in_range(np.asarray(as_numpy(example)), limits))
    return _picture_of(as_bytes(pixels, limits_of(pixels))).convert("RGB")


def image_size(example: Any, what: str) -> tuple[int, int]:
    """Give an image's width and height. ``what`` is the argument that needs them."""
    if isinstance(example, Image.Image):
        return example.size
    if len(shape := [*getattr(example, "shape", ())]) not in (2, 3):
        raise InputError(f"{what} is for images, and these examples are none. Leave it out.")
    height, width = shape[1:] if has_channels_first((*shape,)) else shape[:2]
    return width, height


def painted(paint: Paint, example: Any, limits: Range = None) -> Any:
    """Paint on an example, and return it in the type, layout and range that it came in."""
    if isinstance(example, Image.Image):
        return repainted(example, paint, limits)
    values = np.asarray(as_numpy(example))
    plain = _in_range(values, limits)
    pixels = _channels_last(plain)
    before = as_bytes(pixels, ends := limits_of(pixels))
    after = np.asarray(paint(_picture_of(before).copy())).reshape(before.shape)
    pixels = with_change(pixels, after.astype(int) - before, ends)
    edited = np.moveaxis(pixels, -1, 0) if has_channels_first(values.shape) else pixels
    if limits is not None:
        edited = changed_by(values, (edited - plain) * np.subtract(limits[1], limits[0]))
    return torch.from_numpy(edited).to(example) if torch.is_tensor(example) else edited


def _in_range(values: Array, limits: Range) -> Array:
    if limits is None:
        return values
    black, white = map(np.array, limits)
    return ((values - black) / (white - black)).clip(0, 1)


def _channels_last(values: Array) -> Array:
    pixels = np.moveaxis(values, 0, -1) if has_channels_first(values.shape) else values
    if pixels.ndim < 2 or pixels.shape[2:] not in [(), *zip(CHANNELS)]:
        raise InputError(
            "This edit takes PIL images, or arrays with one, three or four channels, and an "
            f"example has shape {values.shape}."
        )
    return pixels


def _picture_of(pixels: Array) -> Image.Image:
    return Image.fromarray(pixels[..., 0] if pixels.shape[2:] == (1,) else pixels)

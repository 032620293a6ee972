"""Images of any mode and depth as bytes that Pillow can paint on, and back."""

from collections.abc import Callable, Iterable, Sequence

import numpy as np
from PIL import Image

from carscope.errors import InputError
from carscope.util.arrays import Array

Paint = Callable[[Image.Image], Image.Image]
Limits = Sequence[float]  # the values of black and of white, in an image of more than 8 bits
PLAIN = ("L", "LA", "RGB", "RGBA")
FEW_COLOURS = ("1", "P", "PA")  # which cannot hold those that an edit makes
CHANNELS = (1, 3, 4)  # of an array. The fourth is opacity


def has_channels_first(shape: tuple[int, ...]) -> bool:
    return len(shape) == 3 and (shape[0] in (1, 3) or (shape[0] == 4 and shape[2] not in CHANNELS))


def is_deep(image: Image.Image) -> bool:
    return image.mode.startswith(("I", "F"))


def limits_of(values: Array) -> Limits:
    """Give black and white by the pixels' type, and refuse pixels that do not fit it."""
    white = 1 if values.dtype.kind == "f" else 255 if values.dtype == np.uint8 else 2**16 - 1
    low, high = values.min(), values.max()
    if not 0 <= low <= high <= white or (white > 255 and 0 < high < 2**12):
        raise InputError(
            f"An image has {values.dtype} pixels from {low:g} to {high:g}, so its white is not "
            "known. This edit takes bytes, the full range of 16 bits, or numbers from 0 to 1. Pass "
            "the images before they are normalised, and the transform as preprocess."
        )
    return 0, white


def limits_in_use(images: Iterable[Image.Image]) -> list[float] | None:
    """Find black and white in any images of over 8 bits. A camera's 12 are often kept in 16."""
    deep = map(np.asarray, filter(is_deep, images))
    if not (ends := [float(end(values)) for values in deep for end in (np.nanmin, np.nanmax)]):
        return None
    return [min(*ends, 0.0), float(2 ** np.ceil(np.log2(max(*ends, 1) + 1)) - 1)]


def as_seen(images: Sequence[Image.Image]) -> list[Image.Image]:
    """Convert images to RGB on one scale. Pillow would turn most of a 16-bit image white."""
    limits = limits_in_use(images)
    return [in_plain_mode(image, limits).convert("RGB") for image in images]


def as_bytes(values: Array, limits: Limits) -> Array:
    shares = (values.astype(np.float64) - limits[0]) / (limits[1] - limits[0])
    return np.rint(255 * np.nan_to_num(shares).clip(0, 1)).astype(np.uint8)


def changed_by(values: Array, change: Array) -> Array:
    """Add the change, and round and clip the sum to the type of ``values``."""
    if values.dtype.kind == "f":
        return (values + change).astype(values.dtype)
    span = np.iinfo(values.dtype)
    return np.rint(values + change).clip(span.min, span.max).astype(values.dtype)


def in_plain_mode(image: Image.Image, limits: Limits | None = None) -> Image.Image:
    if image.mode in PLAIN:
        return image
    if is_deep(image):
        values = np.asarray(image)
        return Image.fromarray(as_bytes(values, limits or limits_of(values)))
    colours = "L" if image.mode in ("1", "La") else "RGB"
    return image.convert(colours + "A" * image.has_transparency_data)


def repainted(image: Image.Image, paint: Paint, limits: Limits | None = None) -> Image.Image:
    """Paint on a copy, which keeps its other pixels, and its mode if that has the colours."""
    plain = in_plain_mode(image, limits)
    painted = paint(plain.copy())
    painted.info = dict(plain.info)  # a transform may turn it by its EXIF data
    if image.mode in PLAIN + FEW_COLOURS:
        return painted
    change, edited = np.asarray(painted, np.int16) - np.asarray(plain), image.copy()
    if is_deep(image):
        values = np.asarray(image)
        edited.frombytes(with_change(values, change, limits or limits_of(values)).tobytes())
    else:
        edited.paste(painted.convert(image.mode), mask=Image.fromarray(change.any(axis=2)))
    return edited


def with_change(values: Array, change: Array, limits: Limits) -> Array:
    """Apply a change that was made in bytes, so that rounding to bytes is no part of an edit."""
    black, white = limits
    room = np.minimum(black - values.astype(float), 0), np.maximum(white - values.astype(float), 0)
    return changed_by(values, np.clip(change * ((white - black) / 255), *room))


def on_white(image: Image.Image, mode: str) -> Image.Image:
    """Convert an image to ``mode``, with white behind it where it is transparent."""
    if image.has_transparency_data:
        paper = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(paper, image.convert("RGBA"))
    return image.convert("RGB").convert(mode)

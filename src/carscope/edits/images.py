"""Common faults of photographs: compression, blur, a colour cast, a caption and a border."""

import io
from collections.abc import Callable
from functools import partial
from typing import Annotated, Any, Literal

import numpy as np
import torch
from PIL import Image, ImageColor, ImageDraw, ImageFilter, ImageFont
from pydantic import AfterValidator, Field

from carscope.concepts.concept import Concept, ReadyEdit
from carscope.concepts.edits import Edits
from carscope.edits.arguments import Share, Words, checked
from carscope.errors import InputError
from carscope.util.arrays import as_numpy
from carscope.util.pixels import (
    CHANNELS,
    Paint,
    as_bytes,
    has_channels_first,
    limits_of,
    repainted,
    with_change,
)

Colour = Annotated[str, AfterValidator(lambda name: ImageColor.getrgb(name) and name)]
Place = Literal["top left", "top right", "centre", "bottom left", "bottom right"]
# Where on the image, as shares of its width and height, and Pillow's anchor for the text.
PLACES = {
    "top left": (0.15, 0.15, "lt"),
    "top right": (0.85, 0.15, "rt"),
    "centre": (0.5, 0.5, "mm"),
    "bottom left": (0.15, 0.85, "lb"),
    "bottom right": (0.85, 0.85, "rb"),
}


@checked
def jpeg(quality: Annotated[int, Field(ge=1, le=100)] = 20) -> Concept:
    """Compress each image as a JPEG, and read it back.

    Like every edit of images, it takes PIL images of any mode, and arrays or tensors of 8 or 16
    bits or from 0 to 1.

    Examples
    --------
    >>> import carscope, torch
    >>> carscope.edits.jpeg(quality=20).add(torch.rand(3, 32, 32)).shape
    torch.Size([3, 32, 32])
    """
    return _concept(_compressed, [quality], "at another quality", [(quality + 100) // 2])


@checked
def blur(radius: Annotated[float, Field(gt=0, le=1000)] = 2.0) -> Concept:
    """A Gaussian blur. ``radius`` is its standard deviation, in pixels of the image as it is given.

    Examples
    --------
    >>> import carscope, torch
    >>> bool(carscope.edits.blur(radius=3).add(torch.eye(16)).max() < 0.5)
    True
    """
    return _concept(_blurred, [radius], "at half the radius", [radius / 2])


@checked
def tint(colour: Colour = "blue", strength: Share = 0.2) -> Concept:
    """Mix in a colour, which is a CSS name or a code such as "#ffcc00".

    Examples
    --------
    >>> import carscope, PIL.Image
    >>> carscope.edits.tint("blue", 0.2).add(PIL.Image.new("RGB", (8, 8))).getpixel((0, 0))
    (0, 0, 51)
    """
    return _concept(_tinted, [colour, strength], "at half the strength", [colour, strength / 2])


@checked
def overlay(
    text: Words, at: Place = "bottom right", size: Share = 0.1, colour: Colour = "white"
) -> Concept:
    """Write on each image, with a thin dark outline. ``size`` is a share of its shorter side.

    The text stays 15% of the way in from the edges, so that a centre crop keeps most of it.

    Examples
    --------
    >>> import carscope, torch
    >>> float(carscope.edits.overlay("SAMPLE", size=0.2).add(torch.zeros(3, 200, 200)).max())
    1.0
    """
    other = "bottom right" if at == "top left" else "top left"
    asked, moved = ([text, place, size, colour] for place in (at, other))
    return _concept(_written_on, asked, f"at the {other}", moved)


@checked
def border(width: Annotated[float, Field(gt=0, lt=0.5)] = 0.1, colour: Colour = "black") -> Concept:
    """Paint over the edges of each image. ``width`` is a share of its shorter side.

    Examples
    --------
    >>> import carscope, torch
    >>> carscope.edits.border(width=0.2).add(torch.ones(5, 5))[2].tolist()
    [0.0, 1.0, 1.0, 1.0, 0.0]
    """
    return _concept(_framed, [width, colour], "at half the width", [width / 2, colour])


def _compressed(quality: int, image: Image.Image) -> Image.Image:
    image.convert(image.mode.removesuffix("A")).save(file := io.BytesIO(), "JPEG", quality=quality)
    return _as_transparent_as(image, Image.open(file).convert(image.mode))


def _blurred(radius: float, image: Image.Image) -> Image.Image:
    return image.filter(ImageFilter.GaussianBlur(radius))


def _tinted(colour: str, strength: float, image: Image.Image) -> Image.Image:
    tinted = Image.blend(image, Image.new(image.mode, image.size, colour), strength)
    return _as_transparent_as(image, tinted)


def _as_transparent_as(original: Image.Image, edited: Image.Image) -> Image.Image:
    if original.mode.endswith("A"):
        edited.putalpha(original.getchannel("A"))
    return edited


def _written_on(text: str, at: str, size: float, colour: str, image: Image.Image) -> Image.Image:
    across, down, anchor = PLACES[at]
    height = max(size * min(image.size), 4)
    ImageDraw.Draw(image).text(
        (across * image.width, down * image.height),
        " ".join(text.split()),
        colour,
        ImageFont.load_default(height),
        anchor,
        stroke_width=round(height / 16),
        stroke_fill="black",
    )
    return image


def _framed(width: float, colour: str, image: Image.Image) -> Image.Image:
    edges, pixels = (0, 0, image.width - 1, image.height - 1), round(width * min(image.size))
    ImageDraw.Draw(image).rectangle(edges, outline=colour, width=max(pixels, 1))
    return image


def _concept(
    paint: Callable[..., Image.Image], arguments: list[Any], variant: str, varied: list[Any]
) -> Concept:
    """Make the edit, with a variant on ``varied`` arguments, on which a repair is tested."""
    asked, other = (partial(_painted, partial(paint, *given)) for given in (arguments, varied))
    return ReadyEdit.of(Edits([None, asked], variants={variant: Edits([None, other])}))


def _painted(paint: Paint, example: Any) -> Any:
    """Paint on an example, and return it in the type, layout and range that it came in."""
    if isinstance(example, Image.Image):
        return repainted(example, paint)
    values = np.asarray(as_numpy(example))
    channels_first = has_channels_first(values.shape)
    pixels = np.moveaxis(values, 0, -1) if channels_first else values
    if pixels.ndim < 2 or pixels.shape[2:] not in [(), *zip(CHANNELS)]:
        raise InputError(
            "This edit takes PIL images, or arrays with one, three or four channels, and an "
            f"example has shape {values.shape}."
        )
    before = as_bytes(pixels, limits := limits_of(pixels))
    image = Image.fromarray(before[..., 0] if before.shape[2:] == (1,) else before)
    after = np.asarray(paint(image.copy())).reshape(before.shape)
    pixels = with_change(pixels, after.astype(int) - before, limits)
    edited = np.moveaxis(pixels, -1, 0) if channels_first else pixels
    return torch.from_numpy(edited).to(example) if torch.is_tensor(example) else edited

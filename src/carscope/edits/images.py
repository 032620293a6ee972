"""Common faults of photographs: compression, blur, a colour cast, a caption, a border, a crop."""

import io
from collections.abc import Callable
from functools import cache, partial
from typing import Annotated, Any, Literal

from PIL import Image, ImageColor, ImageDraw, ImageFilter, ImageFont
from pydantic import AfterValidator, Field

from carscope.concepts.concept import Concept, ReadyEdit
from carscope.concepts.edits import Edits
from carscope.edits.arguments import Share, Words, checked
from carscope.errors import InputError
from carscope.vision.pictures import painted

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
    _font(text, 10)  # which fails now, and not in the middle of a run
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


@checked
def crop(share: Annotated[float, Field(gt=0, lt=0.5)] = 0.1) -> Concept:
    """Cut this share off every side of each image, and enlarge the rest to the same size.

    Examples
    --------
    >>> import carscope, torch
    >>> framed = carscope.edits.border(0.1).add(torch.ones(20, 20))
    >>> float(framed.min()), float(carscope.edits.crop(0.2).add(framed).min())
    (0.0, 1.0)
    """
    return _concept(_cropped, [share], "at half the share", [share / 2])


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
        _font(text, height),
        anchor,
        stroke_width=round(height / 16),
        stroke_fill="black",
    )
    return image


@cache
def _font(text: str, height: float) -> Any:
    """Pillow's own font has only Latin letters. For others, find an installed one that has all."""
    if text.isascii():
        return ImageFont.load_default(height)
    from carscope.util.fonts import font_file_for

    if not (file := font_file_for(text)):
        raise InputError(
            f"No installed font has all the letters of {text!r}. Install one, such as Noto."
        )
    return ImageFont.truetype(file, height)


def _cropped(share: float, image: Image.Image) -> Image.Image:
    across, down = share * image.width, share * image.height
    box = across, down, image.width - across, image.height - down
    return image.resize(image.size, Image.Resampling.BILINEAR, box)


def _framed(width: float, colour: str, image: Image.Image) -> Image.Image:
    edges, pixels = (0, 0, image.width - 1, image.height - 1), round(width * min(image.size))
    ImageDraw.Draw(image).rectangle(edges, outline=colour, width=max(pixels, 1))
    return image


def _concept(
    paint: Callable[..., Image.Image], arguments: list[Any], variant: str, varied: list[Any]
) -> Concept:
    """Make the edit, with a variant on ``varied`` arguments, on which a repair is tested."""
    asked, other = (partial(painted, partial(paint, *given)) for given in (arguments, varied))
    return ReadyEdit.of(Edits([None, asked], variants={variant: Edits([None, other])}))

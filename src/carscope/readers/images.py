"""Reading image files as upright 8-bit pictures, as a viewer shows them."""

import io
import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import torch
from PIL import Image, ImageOps, UnidentifiedImageError

from carscope.errors import InputError, UnreadableError
from carscope.util.arrays import Array
from carscope.util.files import IMAGE_FORMATS
from carscope.util.pixels import is_deep, on_white

MOST_PIXELS = 250_000_000


def read_image(
    source: Path | BinaryIO, mode: str = "RGB", bit_depth: int | None = None
) -> Image.Image:
    path = str(source) if isinstance(source, Path) else "It"
    try:
        # Given a path, Pillow maps an uncompressed file into memory, and then turns it wrongly.
        content = source.read_bytes() if isinstance(source, Path) else source.read()
        with _unlimited(), Image.open(io.BytesIO(content), formats=IMAGE_FORMATS) as file:
            if file.width * file.height > MOST_PIXELS:
                raise InputError(
                    f"{path} has {file.width:,} x {file.height:,} pixels, over the limit of "
                    f"{MOST_PIXELS:,}. Scale it down, or cut it into tiles."
                )
            is_wide = file.mode.startswith("RGB") and any(";16" in str(t.args) for t in file.tile)
            image = ImageOps.exif_transpose(file)
            deep = 256 * np.array(image, np.int32) + _low_bytes(content) if is_wide else None
    except InputError:
        raise
    except UnidentifiedImageError:
        raise UnreadableError("It is not an image in a known format.") from None
    except Exception as error:  # a damaged file can fail anywhere in a decoder
        raise UnreadableError(getattr(error, "strerror", None) or str(error)) from None
    if deep is not None:
        colours = _eight_bits(deep[..., :3], path, bit_depth)
        image = Image.fromarray(np.dstack([colours, np.array(image)[..., 3:]]))
    elif is_deep(image):
        image = Image.fromarray(_eight_bits(np.array(image), path, bit_depth))
    return image.convert(mode) if mode == "RGBA" else on_white(image, mode)


def to_tensor(image: Image.Image, size: Sequence[int] | None) -> torch.Tensor:
    """Resize an image into a tensor of (channels, height, width), from 0 to 1."""
    pixels = np.atleast_3d(np.array(cropped(image, size)))
    return torch.from_numpy(pixels).permute(2, 0, 1).float() / 255


def cropped(image: Image.Image, size: Sequence[int] | None) -> Image.Image:
    """Resize and crop an image as torchvision's Resize and CenterCrop do."""
    if size and len(size) == 2:
        image = image.resize((size[1], size[0]), Image.Resampling.BILINEAR)
    elif size:
        width, height = (size[0] * side // min(image.size) for side in image.size)
        left, top = round((width - size[0]) / 2), round((height - size[0]) / 2)
        image = image.resize((width, height), Image.Resampling.BILINEAR)
        image = image.crop((left, top, left + size[0], top + size[0]))
    return image


def _low_bytes(content: bytes) -> Array:
    """Read the low bytes of 16-bit colours, which Pillow keeps if told the other byte order."""
    opposite = {"B": "L", "L": "B", "N": "B" if sys.byteorder == "little" else "L"}

    def swapped(layout: Any) -> Any:
        if isinstance(layout, tuple):
            return swapped(layout[0]), *layout[1:]
        return layout[:-1] + opposite[layout[-1]]

    with Image.open(io.BytesIO(content)) as file:
        file.tile = [tile._replace(args=swapped(tile.args)) for tile in file.tile]
        return np.array(ImageOps.exif_transpose(file))


def _eight_bits(values: Array, path: str, bit_depth: int | None) -> Array:
    """Scale pixels to bytes. Pillow would clip at 255, and turn most of the image white."""
    full = 2 ** (bit_depth or 16) - 1
    if values.dtype.kind == "f" or values.min() < 0 or values.max() > full:
        raise InputError(
            f"{path} has {values.dtype} pixels from {values.min():g} to {values.max():g}, and its "
            "scale is not known. Save it with 8 or 16 bits a pixel, and check data.bit_depth."
        )
    if bit_depth is None and 0 < values.max() < 2**12:
        raise InputError(
            f"{path} is a 16-bit image whose brightest pixel is {values.max()}, so it is very dark "
            "or uses fewer bits. Set data.bit_depth to 16, or to the number used, such as 12."
        )
    return np.rint(values * (255 / full)).astype(np.uint8)


@contextmanager
def _unlimited() -> Iterator[None]:
    """Lift Pillow's limit on pixels, which is below what a phone can take."""
    earlier, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, None
    try:
        with warnings.catch_warnings(action="ignore"):  # about odd metadata
            yield
    finally:
        Image.MAX_IMAGE_PIXELS = earlier

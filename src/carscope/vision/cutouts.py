"""Moving real pixels from one picture to another, through a mask."""

import numpy as np
from PIL import Image, ImageFilter
from scipy import ndimage

from carscope.util.arrays import Array
from carscope.vision.subjects import FINE

MARGIN = 2  # cells of a mask, by which a hidden subject is widened so that no outline is left


def opacity(mask: Array, size: tuple[int, int]) -> Image.Image:
    """Scale a mask to a picture's size, with a soft edge."""
    return Image.fromarray(mask.astype(np.uint8) * 255).resize(size, Image.Resampling.BILINEAR)


def laid_over(picture: Image.Image, donor: Image.Image, mask: Array) -> Image.Image:
    """Put the donor's pixels where the mask is. Both are stretched to the picture."""
    donor = donor.resize(picture.size, Image.Resampling.BILINEAR).convert(picture.mode)
    return Image.composite(donor, picture, opacity(mask, picture.size))


def hidden(picture: Image.Image, mask: Array) -> Image.Image:
    """Fill in what the mask covers with its surroundings, mirrored at its edge."""
    wider = ndimage.binary_dilation(mask, iterations=MARGIN)
    wider = mask if wider.all() else wider
    if wider.all():
        return picture.filter(ImageFilter.BoxBlur(max(picture.size)))
    # For each cell, the offset to the nearest one outside, and as far again if that is outside too.
    cells = np.indices(wider.shape)
    nearest = ndimage.distance_transform_edt(wider, return_distances=False, return_indices=True)
    beyond = (2 * nearest - cells).clip(0, FINE - 1)
    offsets = (np.where(wider[*beyond], nearest, beyond) - cells) / FINE
    width, height = picture.size
    rows, columns = np.arange(height), np.arange(width)
    moves = np.rint(offsets * [[[height]], [[width]]]).astype(np.int32)
    down, across = moves.take(rows * FINE // height, 1).take(columns * FINE // width, 2)
    sources = (rows[:, None] + down).clip(0, height - 1) * width + (columns + across).clip(
        0, width - 1
    )
    pixels = np.asarray(picture)
    filled = Image.fromarray(pixels.reshape(height * width, *pixels.shape[2:]).take(sources, 0))
    return laid_over(
        picture, filled.filter(ImageFilter.GaussianBlur(min(picture.size) / 100)), wider
    )


def outlined(picture: Image.Image, mask: Array) -> Image.Image:
    """Draw the mask's edge in yellow, and dim what is outside it."""
    inside = np.asarray(opacity(mask, picture.size)) > 127
    picture = Image.composite(picture, picture.point(lambda v: v // 2), Image.fromarray(inside))
    edge = inside & ~ndimage.binary_erosion(inside, iterations=max(min(picture.size) // 60, 1))
    return Image.composite(Image.new("RGB", picture.size, "yellow"), picture, Image.fromarray(edge))

"""Where each image's subject is: as the user marked it, or by a probe on its patches."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import Image
from scipy import ndimage
from sklearn.linear_model import LogisticRegression

from carscope.errors import InputError
from carscope.util.arrays import Array, as_numpy
from carscope.vision.encoders import SIDE, Patches

FINE = 4 * SIDE  # cells a side, of a mask
MOST_TAUGHT, ATTENDED, IGNORED = 200, 0.9, 0.5  # images; quantiles of an image's patches
STANDS_OUT, MARGIN = 0.5, 0.9  # of the attention, on a tenth of the patches; from the centre
FEW_SHADES = 4  # of the bright ones in a mask. Compression or a soft edge gives many more
LEGIBLE = 0.9  # the probe's accuracy, below which a fixed centre serves better


def from_centre(side: int) -> Array:
    """Each cell's distance from the centre, which is 1 at the middle of an edge."""
    return np.hypot(*((np.indices((side, side)) + 0.5) * 2 / side - 1))


CENTRE = from_centre(FINE) < 0.75


@dataclass(frozen=True, eq=False)
class SubjectFinder:
    """A linear probe on an image's patches, or one mask for all where that serves better."""

    weights: Array | None  # and then the bias
    usual: Array  # the mask of an image in which it finds nothing
    stands_out: bool = True  # if not, a subject lies within the usual mask

    @classmethod
    def from_attention(cls, patches: Patches) -> "SubjectFinder":
        """Teach it by each image's most and least attended patches.

        Where no subject stands out, as in many medical images, it is taught the centre against the
        margin instead.
        """
        features, attention = (values[:MOST_TAUGHT] for values in patches)
        distance = from_centre(SIDE)

        def at_least(values: Array, share: float) -> Array:
            return values >= np.quantile(values, share, axis=(1, 2), keepdims=True)

        on_few = np.sort(attention.reshape(len(attention), -1))[:, int(ATTENDED * SIDE**2) :]
        stands_out = bool(on_few.sum() >= STANDS_OUT * attention.sum())
        # A label or a ruler also draws attention, but is seldom in the middle.
        inside = at_least(attention * np.exp(-3 * distance**2), ATTENDED)
        outside = at_least(-attention, IGNORED) if stands_out else distance > MARGIN
        weights, accuracy = _probe(features, inside, inside | outside)
        return cls(weights if accuracy >= LEGIBLE else None, CENTRE, stands_out)

    @classmethod
    def from_marks(cls, features: Array, masks: Array) -> "SubjectFinder":
        shares, often = by_patch(masks), masks.mean(axis=0)
        inside, usual = shares >= 0.5, often >= often.max() / 2
        if inside.all() or not inside.any():
            return cls(None, usual)
        weights, accuracy = _probe(features, inside, np.ones_like(inside))
        by_place = np.mean(inside == (by_patch(usual[None]) >= 0.5))
        return cls(weights if accuracy > by_place else None, usual)

    def masks(self, features: Array) -> Array:
        """Give each image's largest central piece of subject, as (images, FINE, FINE)."""
        if self.weights is None:
            return np.tile(self.usual, (len(features), 1, 1))
        scores = features @ self.weights[:-1] + self.weights[-1]
        masks = [resized(np.tanh(some / 4), FINE) > 0 for some in scores]
        masks = [mask & (self.stands_out | self.usual) for mask in masks]
        return np.stack([_main_piece(mask) if mask.any() else self.usual for mask in masks])


def _probe(features: Array, inside: Array, taught: Array) -> tuple[Array, float]:
    """Fit weights and a bias to the patches that are ``taught``, and give their accuracy."""
    scale = features.std(axis=(0, 1, 2)).mean() + 1e-9
    given, penalty = (features[taught] / scale, inside[taught]), 40 / features.shape[3]
    probe = LogisticRegression(C=penalty / len(features), class_weight="balanced").fit(*given)
    return np.append(probe.coef_[0] / scale, probe.intercept_), probe.score(*given)


def resized(values: Array, side: int) -> Array:
    picture = Image.fromarray(values.astype(np.float32))
    return np.asarray(picture.resize((side, side), Image.Resampling.BILINEAR))


def by_patch(masks: Array) -> Array:
    """Give the share of each patch that the masks cover."""
    return masks.reshape(len(masks), SIDE, FINE // SIDE, SIDE, -1).mean(axis=(2, 4))


def _main_piece(mask: Array) -> Array:
    pieces = ndimage.label(mask)[0]
    masses = np.bincount(pieces.ravel(), np.exp(-2 * from_centre(FINE) ** 2).ravel())[1:]
    return ndimage.binary_fill_holes(pieces == 1 + masses.argmax())


def marked_masks(
    marks: Any, count: int, size_of: Callable[[int], tuple[int, int] | None], what: str
) -> Array:
    """Turn a box or a mask for each image into (images, FINE, FINE).

    ``size_of`` gives an image's width and height by its position, or None to pass it over.
    """
    marks = marks.to_numpy() if hasattr(marks, "to_numpy") else as_numpy(marks)
    if (
        isinstance(marks, str)
        or not isinstance(marks, Sequence | np.ndarray)
        or len(marks) != count
    ):
        raise InputError(f"{what} needs a box or a mask for each of the {count:,} images.")
    masks = np.zeros((count, FINE, FINE), bool)
    for place in range(count):
        if size := size_of(place):
            masks[place] = as_mask(marks[place], size, f"{what}[{place}]")
    if masks.any() and masks[masks.any(axis=(1, 2))].all():
        raise InputError(f"{what} marks the whole of every image. Make the rest 0 in each mask.")
    return masks


def as_mask(mark: Any, size: tuple[int, int], what: str) -> Array:
    mark = _levels(mark) if isinstance(mark, Image.Image) else mark
    try:
        values = np.squeeze(np.asarray(as_numpy(mark), np.float32))
    except (TypeError, ValueError):
        values = np.empty(0, np.float32)
    if values.ndim == 2 and np.isfinite(values).all():
        if not values.any():
            raise InputError(f"{what} is a mask that marks nothing. Mark some of the image.")
        inside = resized(_marked(values), FINE)
        return inside >= inside.max() / 2
    if values.shape != (4,) or not np.isfinite(values).all():
        raise InputError(
            f"{what} must be a box (left, top, right, bottom) in pixels, or a 2-D mask."
        )
    starts, stops = values[:2] / size, values[2:] / size
    if (stops <= starts).any() or (starts >= 1).any() or (stops <= 0).any() or values.max() <= 1:
        raise InputError(
            f"{what} is {values.tolist()}, which is no box in an image of {size[0]} x {size[1]}. "
            "Give left, top, right and bottom in pixels, and not a width and a height."
        )
    (left, top), (right, bottom) = (
        np.floor(starts.clip(0) * FINE).astype(int),
        np.ceil(stops * FINE).astype(int),
    )
    mask = np.zeros((FINE, FINE), bool)
    mask[top:bottom, left:right] = True
    return mask


def _levels(mask: Image.Image) -> Array:
    """Read a mask by its transparency if it has any, or else by its brightest channel."""
    if mask.mode not in ("RGB", "RGBA", "LA", "P", "PA"):
        return np.asarray(mask)
    pixels = np.asarray(mask.convert("RGBA"))
    return pixels[..., 3] if np.ptp(pixels[..., 3]) else pixels[..., :3].max(axis=2)


def _marked(values: Array) -> Array:
    """Objects may have small numbers beside an outline of 255, and a JPEG has specks."""
    if values.max() <= 127:
        return values > 0.5 * min(values.max(), 1)
    is_exact = len(np.unique(values[values > 127])) <= FEW_SHADES and np.ptp(values)
    return values > (values.min() if is_exact else 127)

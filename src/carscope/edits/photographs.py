"""Edits that move real pixels: another background, a picture, or a region from a few examples."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Annotated, Any

import numpy as np
from PIL import Image, ImageOps
from pydantic import Field
from scipy import ndimage

from carscope.concepts.concept import Concept, ReadyEdit
from carscope.concepts.edits import Edits
from carscope.edits.arguments import Share, checked
from carscope.edits.subjects import Marked, readable, subject_masks
from carscope.edits.transplants import FromDonors, Graft, Transplant, checksum
from carscope.errors import InputError
from carscope.examples.base import Examples
from carscope.probes.car import CAR
from carscope.util.arrays import Array
from carscope.vision.cutouts import hidden, laid_over
from carscope.vision.encoders import Encoder, ReferenceEncoder
from carscope.vision.pictures import Range, as_picture, image_size, painted
from carscope.vision.subjects import (
    FINE,
    by_patch,
    marked_masks,
    resized,
)

SEARCHED, MOST_DONORS, FEWEST_PATCHES, A_SIDE = 300, 48, 2, 400  # images; images; patches; patches
STORED = 160  # pixels a side of a cutout


@checked
def background(subject: Any = None) -> Concept:
    """Put each image's subject before the backgrounds of each class in turn.

    The backgrounds are those of the audited images, with their own subjects filled in, so the
    images need labels. ``subject`` has a box (left, top, right, bottom) or a mask for each of
    them. By default DINOv2 finds it, which is downloaded once.

    Examples
    --------
    >>> import carscope, numpy as np
    >>> labels = np.arange(80) % 2
    >>> images = np.random.default_rng(0).random((80, 32, 32, 3)) * 0.2
    >>> images[labels == 1, ..., 2] += 0.6
    >>> model = lambda batch: batch[:, :4, :, 2].mean(axis=(1, 2))
    >>> scenery = {"scenery": carscope.edits.background([(8, 8, 24, 24)] * 80)}
    >>> result = carscope.audit(model, images, labels, concepts=scenery, studies=["verdicts"])
    >>> result.verdicts["effect"].round(1).tolist()
    [0.6]
    """
    return Background(subject=subject)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Background(Transplant):
    subject: Any = None
    limits: Range = None

    def graft(self, examples: Examples) -> Graft:
        mask_of = subject_masks(examples, self.subject, self.limits)
        return background_graft(examples.read, mask_of, self.limits)


def background_graft(
    read: Callable[[int], Any], mask_of: Callable[[Any], Array], limits: Range
) -> Graft:
    def grafted(example: Any, donor: int) -> Any:
        scene = hidden(as_picture(other := read(donor), limits), mask_of(other))
        return painted(partial(laid_over, donor=scene, mask=~mask_of(example)), example, limits)

    return grafted


@checked
def paste(
    picture: Any,
    size: Share = 0.25,
    at: tuple[Annotated[float, Field(ge=0, le=1)], Annotated[float, Field(ge=0, le=1)]]
    | None = None,
) -> Concept:
    """Paste a picture, such as a logo, on each image. It may be partly transparent.

    ``size`` is its longer side, as a share of the image's shorter one. ``at`` runs from (0, 0) at
    the top left to (1, 1), and by default differs from image to image. The side without it gets a
    placebo of the same shape: a piece from elsewhere in the same image.

    Examples
    --------
    >>> import carscope, PIL.Image
    >>> logo = carscope.edits.paste(PIL.Image.new("RGB", (8, 8), "red"), size=0.5, at=(0, 0))
    >>> logo.add(PIL.Image.new("RGB", (20, 20))).getpixel((4, 4))
    (255, 0, 0)
    """
    cutout = (
        picture.convert("RGBA")
        if isinstance(picture, Image.Image)
        else as_picture(picture).convert("RGBA")
    )

    def pasting(size: float, at: Any, **variants: Edits) -> Edits:
        paints = (partial(_pasted, cutout, size, at, is_placebo) for is_placebo in (True, False))
        return Edits([partial(painted, paint) for paint in paints], variants=variants)

    elsewhere = at and (1 - at[0], 1 - at[1])
    return ReadyEdit.of(
        pasting(size, at, **{"smaller, in another place": pasting(0.75 * size, elsewhere)})
    )


def _pasted(
    cutout: Image.Image, size: float, at: Any, is_placebo: bool, image: Image.Image
) -> Image.Image:
    piece = ImageOps.contain(cutout, (max(round(size * min(image.size)), 2),) * 2)
    shares = (
        np.random.default_rng([checksum(image), piece.width]).random(2)
        if at is None
        else np.array(at)
    )
    room = np.subtract(image.size, piece.size)
    corner, other = (
        np.rint(share * room).astype(int).tolist() for share in (shares, (shares + 0.5) % 1)
    )
    content = (
        image.crop((*other, other[0] + piece.width, other[1] + piece.height))
        if is_placebo
        else piece
    )
    image.paste(content.convert(image.mode), (*corner,), piece.getchannel("A"))
    return image


@checked
def region(images: Any, where: Any) -> Concept:
    """Fit a region to a concept's patches in a few images, and paste its real pixels on each image.

    ``where`` has a box (left, top, right, bottom) or a mask for each of ``images``. The region
    finds more of the concept among the audited images, by DINOv2, and all of those are donors. The
    side without it gets the same place of an image that lacks it.

    Examples
    --------
    >>> import carscope, numpy as np
    >>> photo = np.zeros((96, 96, 3), np.uint8)
    >>> carscope.edits.region([photo, photo], [(0, 0, 24, 24), (60, 60, 90, 90)])
    <Concept by edit>
    """
    if not len(images := [*images]):
        raise InputError("The edit region needs an image or more that show the concept.")
    masks = marked_masks(where, len(images), lambda n: image_size(images[n], "where"), "where")
    return FewExamples(images=images, masks=masks)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class FewExamples(Concept):
    images: list[Any]
    masks: Array

    def edits(self, examples: Examples, *, whole: bool = False) -> Edits:
        random, encoder = np.random.default_rng(0), ReferenceEncoder()
        audited = [*readable(examples, random.permutation(len(examples))[:SEARCHED]).values()]
        has = _found_in(audited, self.images, self.masks, encoder, random)
        sizes = has.sum(axis=(1, 2))
        lacking = [image for image, size in zip(audited, sizes, strict=True) if not size]
        if not lacking:
            raise InputError(
                "The region finds the concept in every image, so none can give a placebo. Draw "
                "tighter boxes, or audit some images without it."
            )
        more = np.flatnonzero(sizes >= FEWEST_PATCHES)[:MOST_DONORS]
        donors = [
            *zip(self.images, self.masks, strict=True),
            *((audited[n], resized(has[n], FINE) > 0.4) for n in more),
        ]
        placebos = random.choice(len(lacking), len(donors))
        cutouts = np.stack(
            [
                cutout(image, lacking[n], mask)
                for (image, mask), n in zip(donors, placebos, strict=True)
            ]
        )
        remark = (
            f"The region of {len(self.images)} marked images found the concept in "
            f"{np.mean(sizes >= FEWEST_PATCHES):.0%} of {len(audited)} audited ones."
        )
        return replace(Cutouts.of(cutouts).edits(examples, whole=whole), remarks=[remark])


def _found_in(
    audited: list[Any],
    images: list[Any],
    masks: Array,
    encoder: Encoder,
    random: np.random.Generator,
) -> Array:
    """Tell which patches of the audited images lie in the concept's region."""
    shares = by_patch(masks)
    marked, patches = encoder(images).features, encoder(audited).features
    inside, outside = (
        marked[shares >= shares.max(axis=(1, 2), keepdims=True) / 2],
        marked[shares == 0],
    )
    # Nearly all patches of other images lack it too, and show what else there is.
    others = patches.reshape(-1, patches.shape[3])
    sides = [
        random.permutation(side)[:A_SIDE]
        for side in (inside, outside, others[:: 1 + len(others) // A_SIDE])
    ]
    sides[0] = np.resize(sides[0], (A_SIDE, others.shape[1]))  # so that a few are not outvoted
    fitted = CAR(C=0.1).fit(np.concatenate(sides), np.repeat([1, 0, 0], [*map(len, sides)]))
    return fitted.predict(others).reshape(patches.shape[:3]) == 1


def cutout(donor: Any, placebo: Any, mask: Array, limits: Range = None) -> Array:
    """Keep what a mask covers of two images: their colours, and then the mask, as channels."""
    colours = [
        np.asarray(as_picture(image, limits).resize((STORED, STORED))) for image in (placebo, donor)
    ]
    inside = resized(mask, STORED) > 0.5
    near = ndimage.maximum_filter(inside, 9)[..., None]
    return np.dstack([*(some * near for some in colours), inside.astype(np.uint8)])


def surroundings(pictures: Sequence[Image.Image], subjects: Sequence[Array]) -> Array:
    """Keep a placebo's and a donor's colours as channels, with their subjects filled in."""
    small = (picture.resize((STORED, STORED), Image.Resampling.BILINEAR) for picture in pictures)
    return np.dstack([*map(np.asarray, map(hidden, small, subjects))])


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Surroundings(Concept):
    """The backgrounds of images with a concept, each beside that of an image without it."""

    scenes: Array
    subject: Marked | None = None
    limits: Range = None

    def edits(self, examples: Examples, *, whole: bool = False) -> Edits:
        mask_of = subject_masks(examples, self.subject, self.limits)
        return Cutouts.of(self.scenes, self.limits, mask_of).edits(examples, whole=whole)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Cutouts(Concept):
    """Pixels with a concept, each beside a placebo from the same place of an image without it."""

    sides: list[FromDonors]

    @classmethod
    def of(
        cls, cutouts: Any, limits: Range = None, subject_of: Callable[[Any], Array] | None = None
    ) -> "Cutouts":
        """With ``subject_of``, they have no masks of their own, and go round each subject."""

        def grafted(side: int, example: Any, donor: int) -> Any:
            channels = cutouts[donor]
            colours = Image.fromarray(channels[..., 3 * side : 3 * side + 3])
            mask = ~subject_of(example) if subject_of else channels[..., 6]
            return painted(partial(laid_over, donor=colours, mask=mask), example, limits)

        sides = [FromDonors(partial(grafted, side), range(len(cutouts))) for side in (0, 1)]
        return cls(remove=sides[0], add=sides[1], sides=sides)

    def edits(self, examples: Examples, *, whole: bool = False) -> Edits:
        if not whole or len(self.sides[0].donors) < 2:
            return Edits(self.sides)
        fitted, others = (
            [replace(s, donors=s.donors[half::2]) for s in self.sides] for half in (0, 1)
        )
        return Edits(fitted, variants={"from other donors": Edits(others)})

"""The subject of any image that an edit is given: as the user marked it, or else as found."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from carscope.edits.transplants import checksum
from carscope.errors import UnreadableError
from carscope.examples.base import Examples
from carscope.util.arrays import Array
from carscope.vision.encoders import PIXELS, PixelEncoder, general_encoder
from carscope.vision.pictures import Range, as_picture, image_size
from carscope.vision.subjects import MOST_TAUGHT, SubjectFinder, marked_masks

TEACHERS = 48  # marked images, from which other images' subjects are learned


class Marked(NamedTuple):
    """Subjects that the user marked, in a form that a scan can store."""

    checksums: Array  # of each image
    masks: Array
    teachers: Array  # the pixels of the first few

    @classmethod
    def of(cls, read: Callable[[int], Any], masks: Array, limits: Range) -> "Marked":
        """``read`` gives the image of each mask. One that marks nothing is passed over."""
        places = np.random.default_rng(0).permutation(np.flatnonzero(masks.any(axis=(1, 2))))
        checksums = np.array([checksum(read(place)) for place in places.tolist()])
        teachers = PixelEncoder(limits).squares([*map(read, places[:TEACHERS].tolist())], PIXELS)
        return cls(checksums, masks[places], teachers)

    @classmethod
    def by_user(cls, examples: Examples, subject: Any, limits: Range) -> "Marked":
        def size_of(place: int) -> tuple[int, int] | None:
            with suppress(UnreadableError):  # the intake lists damaged files
                return image_size(examples.read(place), "subject")
            return None

        masks = marked_masks(subject, len(examples), size_of, "subject")
        return cls.of(examples.read, masks, limits)


def subject_masks(examples: Examples, subject: Any, limits: Range) -> Callable[[Any], Array]:
    """Make a function from an image to its subject's mask.

    ``subject`` is None, a ``Marked``, or a box or a mask for each example. An image that is not
    among the marked ones gets a subject like theirs.
    """
    if not isinstance(marked := subject, Marked | None):
        marked = Marked.by_user(examples, subject, limits)
    known = dict(zip(marked.checksums.tolist(), marked.masks, strict=True)) if marked else {}
    encoder = cache(general_encoder)

    @cache
    def finder() -> SubjectFinder:
        if marked:
            patches = encoder()([*marked.teachers])
            return SubjectFinder.from_marks(patches.features, marked.masks[: len(marked.teachers)])
        places = np.random.default_rng(0).permutation(len(examples))[:MOST_TAUGHT]
        pictures = [as_picture(image, limits) for image in readable(examples, places).values()]
        return SubjectFinder.from_attention(encoder()(pictures))

    def mask_of(example: Any) -> Array:
        if (key := checksum(example)) not in known:
            known[key] = finder().masks(encoder()([as_picture(example, limits)]).features)[0]
        return known[key]

    return mask_of


def readable(examples: Examples, places: Array) -> Mapping[int, Any]:
    read = {}
    for place in places.tolist():
        with suppress(UnreadableError):
            read[place] = examples.read(place)
    return read

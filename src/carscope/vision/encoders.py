"""A vector for each patch of an image."""

import hashlib
from abc import ABC, abstractmethod
from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import dataclass
from threading import Lock
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch
from PIL import Image
from scipy.ndimage import gaussian_filter

from carscope.errors import InputError
from carscope.pytorch.precision import quick_arithmetic
from carscope.util import progress
from carscope.util.arrays import Array
from carscope.vision.pictures import Range, as_picture
from carscope.vision.pretrained import DINO

SIDE, BATCH, REMEMBERED = 12, 16, 2500  # patches; images; images, at 110 kB each
PIXELS = 14 * SIDE  # a side of what DINOv2 sees
MEAN, SPREAD = np.array([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]], np.float32)


class Patches(NamedTuple):
    features: Array  # (images, SIDE, SIDE, values)
    attention: Array  # (images, SIDE, SIDE): how much each stands out, or all alike if unknown


@dataclass(frozen=True, eq=False)
class Encoder(ABC):
    limits: Range = None
    shared: ClassVar[float] = 0  # of an image's mean patch, which regions should not follow

    @abstractmethod
    def __call__(self, examples: Sequence[Any]) -> Patches: ...

    def squares(self, examples: Sequence[Any], side: int) -> Array:
        pictures = (as_picture(example, self.limits) for example in examples)
        return np.stack(
            [np.asarray(p.resize((side, side), Image.Resampling.BILINEAR)) for p in pictures]
        )


class PixelEncoder(Encoder):
    """Colours and edges alone. It needs no network, and knows no objects."""

    def __call__(self, examples: Sequence[Any]) -> Patches:
        pixels = self.squares(examples, 8 * SIDE).astype(np.float32) / 255
        grey = pixels.mean(axis=3, keepdims=True)
        edges = [
            4 * abs(np.gradient(gaussian_filter(grey, scale, axes=(1, 2)), axis=axis)) * (1 + scale)
            for scale in (0, 1.5)
            for axis in (1, 2)
        ]
        cells = np.concatenate([grey, 2 * (pixels - grey), *edges], axis=3)
        cells = cells.reshape(len(cells), SIDE, 8, SIDE, 8, -1)
        features = np.concatenate([cells.mean(axis=(2, 4)), cells.std(axis=(2, 4))], axis=3)
        return Patches(features, np.ones(features.shape[:3]))


class ReferenceEncoder(Encoder):
    """DINOv2. A scan, and the audit or repair that follows it, share what it has seen."""

    # Attention spreads an image's light and camera over all of its patches. Some must be left, for
    # a texture that fills the image.
    shared = 0.7

    def __call__(self, examples: Sequence[Any]) -> Patches:
        squares = self.squares(examples, PIXELS)
        keys = [
            hashlib.sha1(square.tobytes(), usedforsecurity=False).hexdigest() for square in squares
        ]
        with _LOCK:
            new = [place for place, key in enumerate(keys) if key not in SEEN]
            for start in range(0, len(new), BATCH):
                places = new[start : start + BATCH]
                SEEN.update(zip([keys[n] for n in places], _encoded(squares[places]), strict=True))
            values = np.stack([SEEN[key] for key in keys]).astype(np.float32)
            while len(SEEN) > REMEMBERED:
                SEEN.popitem(last=False)
        return Patches(values[..., 1:], values[..., 0])


SEEN: OrderedDict[str, Array] = OrderedDict()
_LOCK = Lock()


@torch.no_grad()
def _encoded(squares: Array) -> Array:
    """Give each patch the attention that the whole image pays it, and then its features."""
    pixels = torch.from_numpy((squares.astype(np.float32) / 255 - MEAN) / SPREAD).permute(
        0, 3, 1, 2
    )
    with quick_arithmetic():
        output = DINO.model()(pixels, output_attentions=True)
    attention = output.attentions[-1][:, :, 0, 1:].mean(dim=1)[..., None] * SIDE**2
    values = torch.cat([attention.float(), output.last_hidden_state[:, 1:]], dim=2)
    return values.reshape(len(squares), SIDE, SIDE, -1).half().numpy()


def why_no_reference() -> str:
    """Load DINOv2, or say why that failed."""
    try:
        DINO.model()
    except InputError as error:
        return str(error)
    return ""


def general_encoder() -> Encoder:
    if reason := why_no_reference():
        progress.display().note(f"The subjects are found by colours and edges alone. {reason}")
    return (PixelEncoder if reason else ReferenceEncoder)()

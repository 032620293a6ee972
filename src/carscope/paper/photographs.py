"""Photographs that stay compressed until a batch of them is needed."""

import io
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import BinaryIO

import numpy as np
from PIL import Image

from carscope.readers.images import cropped, read_image
from carscope.util.arrays import Array


@dataclass(frozen=True, eq=False)
class Photographs:
    """Indexed like an array of (examples, colours, side, side) bytes."""

    content: Callable[[int], bytes]  # a row's file, which may be empty
    sizes: Array  # of those files
    side: int
    mode: str = "RGB"

    @classmethod
    def packed(
        cls, opener: Callable[[], BinaryIO], sizes: Array, side: int, mode: str = "RGB"
    ) -> "Photographs":
        """From one file that holds them end to end."""
        starts = np.cumsum(sizes) - sizes

        def content(row: int) -> bytes:
            with opener() as file:
                file.seek(starts[row])
                return file.read(sizes[row])

        return cls(content, sizes, side, mode)

    def __len__(self) -> int:
        return len(self.sizes)

    def __getitem__(self, rows: Array) -> Array:
        return _stacked([cropped(self.whole(row), [self.side]) for row in rows])

    def augmented(self, rows: Array) -> Array:
        """A random crop and flip of each, drawn from torch's generator."""
        from torchvision.transforms import v2

        vary = v2.Compose([v2.RandomResizedCrop(self.side), v2.RandomHorizontalFlip()])
        return _stacked([vary(self.whole(row)) for row in rows])

    def whole(self, row: int) -> Image.Image:
        return read_image(io.BytesIO(self.content(row)), self.mode)

    def files(self) -> Iterator[bytes]:
        return map(self.content, range(len(self)))


def _stacked(images: list[Image.Image]) -> Array:
    return np.stack([np.atleast_3d(np.asarray(image)) for image in images]).transpose(0, 3, 1, 2)

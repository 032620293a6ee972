"""Turning the contents of a spec's files into the model's inputs."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from carscope.errors import InputError
from carscope.examples.base import Preprocess
from carscope.readers.images import read_image, to_tensor
from carscope.specs.schema import Preprocessing


@dataclass
class Preparation:
    """The model's own ``function`` if there is one, and otherwise the spec's ``steps``."""

    function: Preprocess | None = None
    steps: Preprocessing = field(default_factory=Preprocessing)
    image_mode: str = "RGB"
    _first_size: tuple[tuple[int, int], Path] | None = None

    def open_image(self, bit_depth: int | None, uses_steps: bool, path: Path) -> Image.Image:
        """Read an image. All must have one size if the steps prepare them, and do not resize."""
        image = read_image(path, self.image_mode, bit_depth)
        self._first_size = self._first_size or (image.size, path)
        size, first = self._first_size
        if image.size != size and uses_steps and not self.steps.size:
            raise InputError(
                f"{path} is {image.width} x {image.height} pixels, and {first} is {size[0]} x "
                f"{size[1]}. Set model.preprocess to the size that the model was trained on, as "
                "in {size: 224}."
            )
        return image

    def of_image(self, image: Image.Image) -> Any:
        return self.scaled(to_tensor(image, self.steps.size), 0)

    def of_series(self, given: Any) -> tuple[Any, ...]:
        """Scale a batch of series, or the first of a model's several inputs."""
        first, *others = given if isinstance(given, tuple) else (given,)
        return self.scaled(np.asarray(first), 1), *others

    def for_predictor(self) -> Preprocess | None:
        """Make the steps into a function, for a model that is given raw examples."""
        if self.function or self.steps == Preprocessing():
            return self.function
        return lambda given: (
            self.of_image(given).numpy()
            if isinstance(given, Image.Image)
            else self.scaled(np.asarray(given, np.float64), 1)
        )

    def scaled(self, values: Any, axis: int) -> Any:
        def along(numbers: Sequence[float], name: str) -> Any:
            if len(numbers) not in (1, values.shape[axis]) or (name == "std" and not all(numbers)):
                raise InputError(
                    f"model.preprocess.{name} needs one number, or one for each of the input's "
                    f"{values.shape[axis]} channels or columns, and no std may be 0."
                )
            shaped = np.reshape(numbers, (-1, *[1] * (values.ndim - axis - 1)))
            return shaped if isinstance(values, np.ndarray) else values.new_tensor(shaped)

        if self.steps.mean:
            values = values - along(self.steps.mean, "mean")
        return values / along(self.steps.std, "std") if self.steps.std else values

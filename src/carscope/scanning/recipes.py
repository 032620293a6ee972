"""A finding's edit in a form that can be stored, and the edits that only a scan makes."""

import json
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import torch
from PIL import Image

from carscope import edits
from carscope.concepts.concept import Concept
from carscope.edits import parts, text_pairs
from carscope.edits.photographs import Background, Cutouts, Surroundings
from carscope.edits.subjects import Marked
from carscope.edits.tables import in_cell
from carscope.errors import InputError
from carscope.util.arrays import Array, as_numpy
from carscope.util.pixels import Limits, repainted
from carscope.vision.pictures import painted

MATCHING = 0.8  # of a stamp's values, in an example that has it already
PATTERNED, MARKED = ("stamp", "cutouts", "scenes"), "marked"
SCANS_OWN: dict[str, Callable[..., Concept]] = {
    "case": lambda to, column=None: _of_text(str.upper if to == "upper" else str.lower, column),
    "repeat": lambda column=None: _of_text("{0} {0}".format, column),
    "part": parts.deletion,
    "swapped_part": parts.SwappedPart,
    "alone": text_pairs.TextAlone,
    "overlap": text_pairs.overlap,
    "negation": text_pairs.negation,
}


@dataclass(frozen=True, eq=False)
class EditRecipe:
    name: str  # one of carscope.edits or SCANS_OWN or PAINTS or PATTERNED
    arguments: dict[str, Any] = field(default_factory=dict)
    # Donors' pixels, or a function that cuts them out.
    # Or a stamp, which is laid out as an example and is NaN elsewhere.
    pattern: Any = None
    limits: list[Any] | None = None  # black and white, for images that are not bytes or 0 to 1
    private: bool = False  # a column's two values are not to be stored
    marked: Marked | None = None  # the user's subjects, if the arguments have MARKED

    @property
    def is_public(self) -> bool:
        """Whether a spec's ``edit`` can say all of it."""
        return self.name in edits.__all__ and self.limits is None and MARKED not in self.arguments

    def whole(self) -> "EditRecipe":
        """Widen an edit from what was tested, such as two values of a column, to all of it."""
        if self.name == "delete":  # a word that was tested where it stands
            arguments = {key: value for key, value in self.arguments.items() if key != "words"}
            return EditRecipe("phrase", {"text": self.arguments["words"], **arguments})
        if self.name != "column" or self.arguments.get("present") is None:
            return self
        kept = {key: value for key, value in self.arguments.items() if key in ("name", "along")}
        return EditRecipe(self.name, kept)

    def written(self) -> str:
        limits = {} if self.limits is None else {"limits": self.limits}
        arguments = (self.whole() if self.private else self).arguments
        return json.dumps({self.name: arguments, **limits}, ensure_ascii=False, default=str)

    @classmethod
    def read(cls, written: str) -> "EditRecipe":
        stored = json.loads(written)
        name = next(iter(stored))
        return cls(name, stored[name], limits=stored.get("limits"))

    def arrays(self, number: int) -> dict[str, Array]:
        """Give what is stored beside its written form, for the finding with this number."""
        marks = self.marked._asdict() if self.marked else {}
        pattern = self.pattern() if callable(self.pattern) else self.pattern
        arrays = {f"{MARKED}/{name}": values for name, values in marks.items()}
        return arrays if pattern is None else arrays | {str(number): pattern}

    def with_arrays(self, number: int, stored: Callable[[str], Array]) -> "EditRecipe":
        """Take its ``arrays`` back from a function of their names."""
        pattern, marked = stored(str(number)) if self.name in PATTERNED else None, None
        if MARKED in self.arguments:
            marked = Marked(*(stored(f"{MARKED}/{name}") for name in Marked._fields))
        return replace(self, pattern=pattern, marked=marked)

    def concept(self) -> Concept:
        if self.name == "stamp":
            return Concept(add=partial(_stamped, self.pattern, self.limits, **self.arguments))
        if self.name == "cutouts":
            return Cutouts.of(self.pattern, self.limits)
        if self.name == "scenes":
            return Surroundings(scenes=self.pattern, subject=self.marked, limits=self.limits)
        if self.name == "background":
            return Background(subject=self.marked, limits=self.limits)
        if self.name in PAINTS:
            return Concept(add=partial(painted, PAINTS[self.name], limits=self.limits))
        if self.name in SCANS_OWN:
            return SCANS_OWN[self.name](**self.arguments)
        if self.name not in edits.__all__:
            raise InputError(f"The scan has an edit {self.name!r}. Upgrade carscope to use it.")
        arguments = {
            name: np.nan if value is None else value for name, value in self.arguments.items()
        }
        concept = getattr(edits, self.name)(**arguments)
        if self.limits is None:
            return concept
        return Concept(add=partial(painted, concept.add, limits=self.limits))


def resampled(values: Array, shape: tuple[int, ...]) -> Array:
    """Resize by the nearest neighbour, which keeps a mark's own values."""
    for axis, (old, new) in enumerate(zip(values.shape, shape, strict=True)):
        if old != new:
            values = values.take(((np.arange(new) + 0.5) * old / new).astype(int), axis)
    return values


def _of_text(edit: Callable[[str], str], column: str | int | None) -> Concept:
    return Concept(add=partial(in_cell, column, edit))


def _stamped(
    pattern: Any, limits: Limits | None, example: Any, *, tolerance: float, any_size: bool = False
) -> Any:
    if isinstance(example, Image.Image) and pattern.ndim == 3:
        return repainted(example, partial(_stamped_image, pattern, tolerance), limits)
    values = np.asarray(as_numpy(example))
    if values.ndim != pattern.ndim or not (any_size or values.shape == pattern.shape):
        raise InputError(
            f"The scan found this mark in examples of shape {pattern.shape}, and this one has "
            f"{values.shape}. Give examples in the form that was scanned."
        )
    return _like(example, _with_pattern(values, resampled(pattern, values.shape), tolerance))


def _stamped_image(pattern: Array, tolerance: float, image: Image.Image) -> Image.Image:
    """Stamp an image. A grey one takes the pattern's green, and an opaque one no transparency."""
    values = np.atleast_3d(np.asarray(image))
    unset = np.full((*pattern.shape[:2], 1), np.nan)
    alpha = pattern[..., 3:] if pattern.shape[2] == 4 else unset
    has_alpha = image.mode.endswith("A")
    colours = resampled(pattern[..., :3], (*pattern.shape[:2], values.shape[2] - has_alpha))
    pattern = resampled(np.dstack([colours, alpha][: 1 + has_alpha]), values.shape)
    image.frombytes(_with_pattern(values, pattern, tolerance).tobytes())
    return image


def _with_pattern(values: Array, pattern: Array, tolerance: float) -> Array:
    inside = ~np.isnan(pattern)
    if not inside.any() or np.mean(abs(values[inside] - pattern[inside]) <= tolerance) >= MATCHING:
        return values
    values = values.copy()
    values[inside] = pattern[inside]
    return values


def _greyed(image: Image.Image) -> Image.Image:
    return image.convert("LA").convert(image.mode)


def _widened(image: Image.Image) -> Image.Image:
    box = image.width / 8, 0, image.width * 7 / 8, image.height
    return image.resize(image.size, Image.Resampling.BILINEAR, box)


PAINTS = {"grey": _greyed, "widen": _widened}


def _like(example: Any, values: Array) -> Any:
    return torch.from_numpy(values).to(example) if torch.is_tensor(example) else values

"""A finding's edit in a form that can be stored, and the edits that only a scan makes."""

import json
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import torch
from PIL import Image

from carscope import edits
from carscope.errors import InputError
from carscope.intake.concepts import Concept
from carscope.util.arrays import Array, as_numpy

MATCHING = 0.8  # of a stamp's values, in an example that has it already


@dataclass(frozen=True, eq=False)
class EditRecipe:
    name: str  # one of carscope.edits, or else "stamp", "case" or "repeat"
    arguments: dict[str, Any] = field(default_factory=dict)
    pattern: Array | None = None  # a stamp's values, laid out as an example, and NaN elsewhere
    limits: list[Any] | None = None  # black and white, for images that come normalised

    @property
    def is_public(self) -> bool:
        """Whether a spec's ``edit`` can say all of it."""
        return self.name in edits.__all__ and self.limits is None

    def whole(self) -> "EditRecipe":
        """A column's finding is tested on two of its values, and stands for them all."""
        if self.name != "column" or self.arguments.get("present") is None:
            return self
        return EditRecipe(self.name, {"name": self.arguments["name"]})

    def written(self) -> str:
        limits = {} if self.limits is None else {"limits": self.limits}
        return json.dumps({self.name: self.arguments, **limits}, ensure_ascii=False)

    @classmethod
    def read(cls, written: str, pattern: Array | None) -> "EditRecipe":
        stored = json.loads(written)
        name = next(iter(stored))
        return cls(name, stored[name], pattern, stored.get("limits"))

    def concept(self) -> Concept:
        if self.name == "stamp":
            return Concept(add=partial(_stamped, self.pattern, self.arguments["tolerance"]))
        if self.name == "case":
            return Concept(add=str.upper if self.arguments["to"] == "upper" else str.lower)
        if self.name == "repeat":
            return Concept(add="{0} {0}".format)
        if self.name not in edits.__all__:
            raise InputError(f"The scan has an edit {self.name!r}. Upgrade carscope to use it.")
        arguments = {
            name: np.nan if value is None else value for name, value in self.arguments.items()
        }
        concept = getattr(edits, self.name)(**arguments)
        if self.limits is None:
            return concept
        black, white = map(np.array, self.limits)
        return Concept(add=partial(_within_limits, black, white, concept.add))


def resampled(values: Array, shape: tuple[int, ...]) -> Array:
    """By the nearest neighbour, which keeps a mark's own values."""
    for axis, (old, new) in enumerate(zip(values.shape, shape, strict=True)):
        if old != new:
            values = values.take(((np.arange(new) + 0.5) * old / new).astype(int), axis)
    return values


def _stamped(pattern: Any, tolerance: float, example: Any) -> Any:
    is_image = isinstance(example, Image.Image)
    values = np.atleast_3d(np.asarray(example)) if is_image else np.asarray(as_numpy(example))
    if values.ndim != pattern.ndim or not (is_image or values.shape == pattern.shape):
        raise InputError(
            f"The scan found this mark in examples of shape {pattern.shape}, and this one has "
            f"{values.shape}. Give examples in the form that was scanned."
        )
    pattern = resampled(pattern, values.shape)
    inside = ~np.isnan(pattern)
    if not inside.any() or np.mean(abs(values[inside] - pattern[inside]) <= tolerance) >= MATCHING:
        return example
    values = values.copy()
    values[inside] = pattern[inside]
    if is_image:
        return Image.fromarray(values[..., 0] if values.shape[2] == 1 else values)
    return _like(example, values)


def _within_limits(black: Array, white: Array, edit: Callable[[Any], Any], example: Any) -> Any:
    values = np.asarray(as_numpy(example))
    plain = ((values - black) / (white - black)).clip(0, 1)
    return _like(example, (values + (edit(plain) - plain) * (white - black)).astype(values.dtype))


def _like(example: Any, values: Array) -> Any:
    return torch.from_numpy(values).to(example) if torch.is_tensor(example) else values

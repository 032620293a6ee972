"""Turning an observed concept into an edit, where a few of the inputs plainly show it.

An input shows the concept if values that are common without the concept never occur with it.
Whatever merely goes with the concept is lacking in some of its examples, and so fails that test.
"""

from dataclasses import dataclass
from itertools import takewhile
from typing import Any

import numpy as np
import torch
from PIL import Image
from scipy.stats import binom

from carscope.concepts.edits import edited
from carscope.concepts.sides import Sides
from carscope.effects.effect import Effect, Outputs
from carscope.effects.pairs import between_logits
from carscope.errors import InputError
from carscope.examples.selection import Selection
from carscope.util.arrays import Array, as_numpy

FEWEST, MOST_READ, MOST_EDITED, MOST_VALUES = 30, 600, 300, 15_000_000  # examples; in all
COMMON, NEVER = 0.25, 0.02  # shares of the examples without the concept, and of those with it
LOCAL, RELIABLE = 0.25, 0.9  # of the inputs; of the examples without it, which they give away


@dataclass(frozen=True, eq=False)
class Located:
    """An edit that gives those inputs the values that they have with the concept, rank for rank."""

    places: Array  # in an example's numbers
    without: Array  # (examples, places)
    with_it: Array  # the same, with each column sorted

    def __call__(self, example: Any) -> Any:
        values = _numbers(example).copy()
        old = values.flat[self.places]
        ranks = ((self.without < old).mean(axis=0) + (self.without <= old).mean(axis=0)) / 2
        rows = (ranks * len(self.with_it)).astype(int).clip(max=len(self.with_it) - 1)
        values.flat[self.places] = self.with_it[rows, np.arange(len(old))]
        if isinstance(example, Image.Image):
            example.frombytes(values.tobytes())
            return example
        return torch.from_numpy(values).to(example) if torch.is_tensor(example) else values


def effect_by_edit(outputs: Outputs, sides: Sides, seed: int) -> tuple[Effect, int] | None:
    """Return the effect of adding the concept by an edit, and how many inputs that changes."""
    random, inputs = np.random.default_rng(seed), outputs.dataset.inputs
    absent, present = map(random.permutation, sides.versions)
    if min(len(absent), len(present)) < FEWEST or not (edit := _located(inputs, absent, present)):
        return None
    rows = absent[:MOST_EDITED]
    after = np.empty_like(before := outputs.logits(rows))
    try:
        for places, source, index in inputs.take(rows).chunks(MOST_EDITED):
            changed = edited(source, lambda _: edit, "The concept's edit", index)
            after[places] = outputs.model.run(Selection.of(changed))[1]
    except (InputError, ValueError):  # the model refuses what was made
        return None
    return between_logits(outputs, before, after, np.stack([rows, rows])), len(edit.places)


def _located(inputs: Selection, absent: Array, present: Array) -> Located | None:
    first = _numbers(inputs.raw(absent[0]))
    if first.dtype.kind not in "biuf" or first.size < 2:
        return None
    count = min(MOST_READ, MOST_VALUES // first.size)
    sides = []
    for rows in (absent[:count], present[:count]):
        read = (_numbers(inputs.raw(row)) for row in rows)
        sides.append([*takewhile(lambda values: values.shape == first.shape, read)])
        if len(sides[-1]) < max(len(rows), FEWEST):
            return None
    without, with_it = (np.stack(side).reshape(len(side), -1) for side in sides)
    low, high = np.quantile(without * 1.0, [COMMON, 1 - COMMON], axis=0)
    rises, falls = (with_it <= low).sum(axis=0), (with_it >= high).sum(axis=0)
    left = np.minimum(rises, falls)
    shows = (left <= NEVER * len(with_it)) & np.isfinite(low + with_it.mean(axis=0))
    shows &= binom.cdf(left, len(with_it), COMMON) * first.size < 0.001
    if not 0 < shows.sum() <= max(LOCAL * first.size, 1):
        return None
    without, with_it = without[:, shows], with_it[:, shows]
    # Together they must tell the sides apart, or the concept is more than they show.
    lacks = (without < with_it.min(axis=0)) | (without > with_it.max(axis=0))
    if lacks.any(axis=1).mean() < RELIABLE:
        return None
    return Located(np.flatnonzero(shows), without, np.sort(with_it, axis=0))


def _numbers(example: Any) -> Array:
    """An array of objects, for an example that is not a plain array."""
    is_plain = isinstance(example, Image.Image | np.ndarray | torch.Tensor)
    if not is_plain or getattr(example, "mode", "") in ("1", "P", "PA"):
        return np.empty(0, object)
    return np.asarray(as_numpy(example))

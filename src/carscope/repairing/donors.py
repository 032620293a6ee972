"""Finding the few scenes or words that a user's edit draws on, so that half can be held out."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from scipy.sparse.csgraph import connected_components
from torch.nn.functional import adaptive_avg_pool2d

from carscope.concepts.sides import Sides
from carscope.examples.dataset import AuditDataset
from carscope.util.arrays import Array, as_numpy

MOST_PAIRS, CELLS = 2000, 16  # cells a side, in which images are compared
ALIKE, FEWEST_CELLS = 0.08, 8  # of the originals' squared difference, where both were changed
IDENTICAL = 1e-3  # of the usual one between edited images
FEWEST_DONORS, FEWEST_USES, FEWEST_PAIRS = 6, 3, 15  # the last in each half


@dataclass(frozen=True, eq=False)
class Donors:
    count: int  # 0 where the edited examples show none that recur
    half: Array  # for each pair, 0 or 1, or -1 if it is in neither
    donor: Array  # and its number

    @property
    def can_be_held_out(self) -> bool:
        return min((self.half == half).sum() for half in (0, 1)) >= FEWEST_PAIRS


def find_donors(dataset: AuditDataset, sides: Sides, random: np.random.Generator) -> Donors:
    """Find an edit's donors, and split its pairs into halves that share no donor and no group."""
    origins = sides.labelled_by[0][:MOST_PAIRS]
    half, donor = np.full((2, len(sides.absent)), -1)
    recurring = [
        labels
        for rows in sides.versions[::-1]
        if not np.array_equal(rows[:MOST_PAIRS], origins)
        and (labels := _alike(dataset, origins, rows[:MOST_PAIRS])) is not None
        and len(labels) >= FEWEST_USES * len(np.unique(labels))
    ]
    count = sum(int(labels.max()) + 1 for labels in recurring)
    if not (several := [labels for labels in recurring if labels.max() + 1 >= FEWEST_DONORS]):
        return Donors(count, half, donor)
    halves = []
    for labels in several:
        order = random.permutation(labels.max() + 1)
        order = order[np.argsort(-np.bincount(labels)[order], kind="stable")]
        halves.append(np.argsort(order)[labels] % 2)
    groups = dataset.groups[origins]
    of_group = np.bincount(groups, halves[0])[groups] / np.bincount(groups)[groups] > 0.5
    half[: len(origins)] = np.where((np.array(halves) == of_group).all(axis=0), of_group, -1)
    donor[: len(origins)] = several[0]
    return Donors(count, half, donor)


def _alike(dataset: AuditDataset, origins: Array, rows: Array) -> Array | None:
    """Number the edited examples, alike for those into which the same thing was put."""
    pairs = ([*map(dataset.inputs.raw, two)] for two in zip(origins, rows, strict=True))
    if isinstance(first := dataset.inputs.raw(origins[0]), str):
        added = [" ".join(sorted(_words(after) - _words(before))) for before, after in pairs]
        return np.unique(added, return_inverse=True)[1]
    return None if _pixels(first) is None else _alike_images(pairs)


def _words(text: str) -> set[str]:
    return {*re.findall(r"\w+", text.lower())}


def _alike_images(pairs: Iterator[list[Any]]) -> Array | None:
    cells = []
    for pair in pairs:
        before, after = map(_pixels, pair)
        if before is None or after is None or before.shape != after.shape:
            return None
        changed = (before != after).any(dim=0, keepdim=True)
        stacked = torch.cat([changed, before.expand(3, -1, -1), after.expand(3, -1, -1)])
        cells.append(adaptive_avg_pool2d(stacked, CELLS).flatten(1).numpy().astype(np.float64))
    grid = np.stack(cells)
    replaced = (grid[:, :1] > 0.9) * 1.0

    def distances(values: Array) -> Array:
        """Squared distances between images, over the cells that were replaced in both."""
        squares = (replaced * values**2).sum(axis=1) @ replaced[:, 0].T
        kept = (replaced * values).reshape(len(values), -1)
        return squares + squares.T - 2 * kept @ kept.T

    shared = replaced[:, 0] @ replaced[:, 0].T >= FEWEST_CELLS
    originals, edited = distances(grid[:, 1:4]), distances(grid[:, 4:])
    # The originals may be alike there too, as cut-outs on black are.
    alike = shared & (edited < np.maximum(ALIKE * originals, IDENTICAL * edited.mean()))
    return connected_components(alike, directed=False)[1]


def _pixels(example: Any) -> torch.Tensor | None:
    """Return an image as (channels, height, width), or None if the example is no image."""
    values = np.array(example.convert("RGB")) if hasattr(example, "getbands") else as_numpy(example)
    if not isinstance(values, np.ndarray) or values.ndim not in (2, 3):
        return None
    values = np.atleast_3d(values)
    values = values if len(values) in (1, 3) else np.moveaxis(values, -1, 0)
    is_image = len(values) in (1, 3) and values.dtype.kind in "uif"
    return torch.tensor(values, dtype=torch.float32) if is_image else None

"""Which examples attribution explains, and from what baseline."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy.ndimage import gaussian_filter

from carscope.arrays import Array
from carscope.errors import InputError
from carscope.method.attribution import Path
from carscope.method.inputs import Inputs
from carscope.method.survey import is_costly
from carscope.method.tap import Network
from carscope.pool import Pool
from carscope.seeds import derive_seed
from carscope.studies._showing import COLOURS, example_values, kind_of

if TYPE_CHECKING:
    from carscope.params import AttributionParams

# Each example costs as much as 50 in training, for each concept.
AUTOMATIC, AUTOMATIC_IF_COSTLY = 200, 5
BLUR = 50 / 299  # the paper's width, as a share of its images' side


@dataclass(frozen=True)
class Plan:
    inputs: Inputs
    labels: Array
    kind: str
    path: Path


def plan_attribution(
    model: Network, pool: Pool, members: Array, params: AttributionParams, seed: int
) -> Plan:
    rows, labels = _classes_in_turn(pool, members, derive_seed(seed, "attribution examples"))
    first = example_values(model.module, pool.inputs, pool.scored[0])
    kind, count = kind_of(pool.inputs, first), params.examples
    if count == "auto":
        count = AUTOMATIC_IF_COSTLY if is_costly(pool.inputs) else AUTOMATIC
    if count != "all":
        rows, labels = rows[:count], labels[:count]
    baseline = _baseline(model, pool, kind, params.baseline)
    path = Path(params.method, params.steps, derive_seed(seed, "attribution"), baseline)
    return Plan(pool.inputs.take(rows), labels, kind, path)


def blurred(images: Array) -> Array:
    """A batch of images, with the colours first or last or absent."""
    axes = (1, 2) if images.ndim == 3 or images.shape[1] not in COLOURS else (2, 3)
    return gaussian_filter(images, BLUR * min(images.shape[axis] for axis in axes), axes=axes)


def _classes_in_turn(pool: Pool, members: Array, seed: int) -> tuple[Array, Array]:
    """Scored rows at random, one of each class in turn, so that any first few are balanced."""
    random = np.random.default_rng(seed)
    places = random.permutation(np.flatnonzero(members.any(axis=1)))
    # One of an example's classes, at random.
    labels = pd.Series(
        (members[places] * (1 + random.random(members[places].shape))).argmax(axis=1)
    )
    order = np.lexsort([labels, labels.groupby(labels).cumcount()])
    return pool.scored[places[order]], labels.to_numpy()[order]


def _baseline(model: Network, pool: Pool, kind: str, choice: str) -> Any:
    """By default a blank input. A table has none, as zero is a real value, so it gets its mean."""
    if choice == "zero" or (choice == "auto" and kind != "table"):
        return 0.0
    if kind == "text" or (choice == "blur" and kind != "image"):
        raise InputError(
            f"attribution.baseline={choice} does not suit these inputs. Set it to auto."
        )
    if choice == "blur":
        return blurred
    most = 100 if is_costly(pool.inputs) else 1000
    rows = [example_values(model.module, pool.inputs, row) for row in pool.scored[:most]]
    if len({row.shape for row in rows}) == 1:
        return np.nanmean(rows, axis=0)
    if choice == "mean":
        raise InputError(
            "The examples differ in size, so they have no mean. Set attribution.baseline to auto."
        )
    return 0.0

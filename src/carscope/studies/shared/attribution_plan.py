"""Choosing the examples and the baseline for attribution."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.ndimage import gaussian_filter

from carscope.config.params import AttributionParams
from carscope.errors import InputError
from carscope.examples.base import COLOURS, Form
from carscope.examples.dataset import AuditDataset
from carscope.examples.selection import Selection
from carscope.explain.attribution import IntegrationPath
from carscope.models.layers.tap import Network
from carscope.models.layers.trial_passes import is_costly
from carscope.util.arrays import Array
from carscope.util.seeds import derive_seed

# Each example costs as much as 50 in training, for each concept.
AUTOMATIC, AUTOMATIC_IF_COSTLY = 200, 5
BLUR = 50 / 299  # the paper's width, as a share of its images' side


@dataclass(frozen=True)
class AttributionPlan:
    inputs: Selection
    labels: Array
    form: Form | None
    path: IntegrationPath


def plan_attribution(
    model: Network, dataset: AuditDataset, members: Array, params: AttributionParams, seed: int
) -> AttributionPlan:
    rows, labels = _classes_in_turn(dataset, members, derive_seed(seed, "attribution examples"))
    first = model.main_input(dataset.inputs, dataset.scored[0])
    form, count = dataset.inputs.source().form_of(first), params.examples
    if count == "auto":
        count = AUTOMATIC_IF_COSTLY if is_costly(dataset.inputs) else AUTOMATIC
    if count != "all":
        rows, labels = rows[:count], labels[:count]
    baseline = _baseline(model, dataset, form, params.baseline)
    path = IntegrationPath(params.method, params.steps, derive_seed(seed, "attribution"), baseline)
    return AttributionPlan(dataset.inputs.take(rows), labels, form, path)


def blurred(images: Array) -> Array:
    """A batch of images, with the colours first or last or absent."""
    axes = (1, 2) if images.ndim == 3 or images.shape[1] not in COLOURS else (2, 3)
    return gaussian_filter(images, BLUR * min(images.shape[axis] for axis in axes), axes=axes)


def _classes_in_turn(dataset: AuditDataset, members: Array, seed: int) -> tuple[Array, Array]:
    """Scored rows at random, one of each class in turn, so that any first few are balanced."""
    random = np.random.default_rng(seed)
    places = random.permutation(np.flatnonzero(members.any(axis=1)))
    # One of an example's classes, at random.
    labels = pd.Series(
        (members[places] * (1 + random.random(members[places].shape))).argmax(axis=1)
    )
    order = np.lexsort([labels, labels.groupby(labels).cumcount()])
    return dataset.scored[places[order]], labels.to_numpy()[order]


def _baseline(model: Network, dataset: AuditDataset, form: Form | None, choice: str) -> Any:
    """By default a blank input. A table has none, as zero is a real value, so it gets its mean."""
    if choice == "zero" or (choice == "auto" and form is not Form.TABLE):
        return 0.0
    if form is Form.TEXT or (choice == "blur" and form is not Form.IMAGE):
        raise InputError(
            f"attribution.baseline={choice} does not suit these inputs. Set it to auto."
        )
    if choice == "blur":
        return blurred
    most = 100 if is_costly(dataset.inputs) else 1000
    rows = [model.main_input(dataset.inputs, row) for row in dataset.scored[:most]]
    if len({row.shape for row in rows}) == 1:
        return np.nanmean(rows, axis=0)
    if choice == "mean":
        raise InputError(
            "The examples differ in size, so they have no mean. Set attribution.baseline to auto."
        )
    return 0.0

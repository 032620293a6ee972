"""The scanned photographs as patches: where each one's subject is, and which regions it has."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.spatial.distance import pdist
from sklearn.cluster import MiniBatchKMeans
from torch.nn.functional import interpolate

from carscope.examples.selection import Selection
from carscope.models.layers.tap import Network
from carscope.pytorch.modules import named_layers
from carscope.scanning.grids import Grid
from carscope.scanning.subject import Scanned
from carscope.util import progress
from carscope.util.arrays import Array
from carscope.vision.encoders import (
    SIDE,
    Encoder,
    Patches,
    PixelEncoder,
    ReferenceEncoder,
    why_no_reference,
)
from carscope.vision.pretrained import DINO
from carscope.vision.subjects import CENTRE, SubjectFinder

REGIONS, MOST_FITTED, CHUNK = 48, 400, 64  # images that they are fitted on; images
COARSEST, NEAREST = 6, 3  # cells a side of a feature map; patches that say if an image has a region
NO_REGION, TOGETHER = -1, 0.8  # the correlation of two regions that are one
LOST = "Regions rest on {}, so they have no names, and subjects and objects are found less well."


class PatchMaps(NamedTuple):
    """The first four have a line for every scanned image."""

    subjects: Array  # a mask
    regions: Array  # (images, SIDE, SIDE): the region that each patch lies in
    depths: Array  # the same: how like its region's centre it is
    members: Array  # (images, regions): whether it has each
    clarity: Array  # by region: how far apart its members' scores and the others' lie
    stands_out: bool


@dataclass(frozen=True, eq=False)
class FeatureMaps(Encoder):
    """The audited network's own last feature map. Any crop that it makes is taken to be slight."""

    scanned: Scanned = field(kw_only=True)
    layer: str = field(kw_only=True)
    side: int = field(kw_only=True)

    def __call__(self, examples: Sequence[Any]) -> Patches:
        source, model = self.scanned.source, self.scanned.outputs.model
        inputs = Selection.of(source.replaced(len(examples), examples.__getitem__, source.name))
        maps = replace(model, pooling={}).run(inputs, [self.layer])[0][self.layer]
        grid = torch.from_numpy(maps).float().reshape(len(maps), -1, self.side, self.side)
        features = interpolate(grid, (SIDE, SIDE), mode="bilinear").permute(0, 2, 3, 1).numpy()
        return Patches(features, np.ones(features.shape[:3]))


def encoder_for(grid: Grid) -> tuple[Encoder, list[str]]:
    """Return the best encoder that is allowed and at hand, and a note if that is not DINOv2."""
    is_wanted = grid.scanned.encoder == "reference"
    reason = grid.scanned.hints.lacking.get(DINO.name) or (why_no_reference() if is_wanted else "")
    if is_wanted and not reason:
        return ReferenceEncoder(grid.edit_limits), []
    if grid.scanned.encoder != "pixels" and (maps := _feature_maps(grid)):
        return maps, [f"{LOST.format('the model itself')} {reason}".strip()]
    return PixelEncoder(grid.edit_limits), [f"{LOST.format('colours and edges')} {reason}".strip()]


def _feature_maps(grid: Grid) -> FeatureMaps | None:
    scanned = grid.scanned
    if not isinstance(network := scanned.outputs.model, Network) or (
        grid.survey.sizes_differ and not grid.is_pillow
    ):
        return None
    shapes: dict[str, set[Any]] = {}
    calls: list[str] = []

    def note(name: str, _module: Any, _inputs: Any, output: Any) -> None:
        calls.append(name)
        shapes.setdefault(name, set()).add(tuple(getattr(output, "shape", ()))[1:])

    with ExitStack() as hooks:
        for name, module in named_layers(network.module).items():
            if name and not isinstance(module, torch.jit.ScriptModule):
                hooks.enter_context(module.register_forward_hook(partial(note, name)))
        for row in grid.sample[0][:4]:
            network.run(scanned.outputs.dataset.inputs.take([row]))
    passes = min(map(calls.count, shapes), default=0)
    for name in reversed(calls):
        shape, *others = shapes[name]
        is_map = len(shape) == 3 and COARSEST <= shape[1] == shape[2] <= 4 * SIDE
        if is_map and not others and calls.count(name) == passes:
            return FeatureMaps(grid.edit_limits, scanned=scanned, layer=name, side=shape[1])
    return None


def patch_maps(grid: Grid, encoder: Encoder) -> PatchMaps:
    """Fit the subject's probe and the regions on proposing images, and apply them to every one."""
    scanned = grid.scanned

    def patches_of(rows: Array) -> Patches:
        return encoder([*map(scanned.raw, rows.tolist())])

    fitted = grid.sample[0][:MOST_FITTED]
    chunks = np.array_split(fitted, -(-len(fitted) // CHUNK))
    sample = Patches(
        *map(np.concatenate, zip(*map(patches_of, progress.track(chunks, "batches")), strict=True))
    )
    finder, mean = SubjectFinder.from_attention(sample), sample.features.mean(axis=(0, 1, 2))

    def directions(features: Array) -> Array:
        in_image = features.mean(axis=(1, 2), keepdims=True)
        return _unit(features - mean - encoder.shared * (in_image - mean))

    points = directions(sample.features).reshape(-1, len(mean))
    clusters = MiniBatchKMeans(
        REGIONS, n_init=3, batch_size=2048, random_state=scanned.seed % 2**32
    )
    centres = _unit(clusters.fit(points).cluster_centers_)
    subjects = np.tile(CENTRE, (len(scanned), 1, 1))
    regions, depths = (
        np.full((len(scanned), SIDE, SIDE), NO_REGION),
        np.zeros((len(scanned), SIDE, SIDE)),
    )

    nearest = np.full((len(scanned), REGIONS), -np.inf)

    def apply(rows: Array, features: Array) -> None:
        likeness = directions(features) @ centres.T
        nearest[rows] = np.sort(likeness.reshape(len(rows), -1, REGIONS), axis=1)[
            :, -NEAREST:
        ].mean(1)
        subjects[rows], regions[rows], depths[rows] = (
            finder.masks(features),
            likeness.argmax(3),
            likeness.max(3),
        )

    apply(fitted, sample.features)
    rest = [
        row
        for row in np.setdiff1d(range(len(scanned)), fitted)
        if not grid.survey.unfit or grid.of(row) is not None
    ]
    for start in progress.track(range(0, len(rest), CHUNK), "batches"):
        apply(rows := np.array(rest[start : start + CHUNK]), patches_of(rows).features)
    members, clarity, regions = _with_members(nearest, regions, grid.sample[0])
    marked = scanned.hints.subjects
    return PatchMaps(
        subjects if marked is None else marked,
        regions,
        depths,
        members,
        clarity,
        finder.stands_out or marked is not None,
    )


def _with_members(nearest: Array, regions: Array, rows: Array) -> tuple[Array, Array, Array]:
    """Decide by ``rows`` who has each region, and merge those that the same images have.

    Return the members, the clarity, and each patch's new region. Four dark corners become one.
    """
    members = nearest > [_best_cut(scores) for scores in nearest[rows].T]
    members &= (regions[..., None] == np.arange(REGIONS)).any(axis=(1, 2))
    clarity = np.array([*map(_separation, nearest[rows].T, members[rows].T)])
    distances = np.nan_to_num(pdist(members[rows].T, "correlation"), nan=1).clip(0)
    numbers = fcluster(linkage(distances, "average"), 1 - TOGETHER, "distance") - 1
    parts = numbers[:, None] == np.arange(numbers.max() + 1)
    shares = parts / parts.sum(axis=0)
    merged = np.where(regions == NO_REGION, NO_REGION, numbers[regions])
    return members @ shares >= 0.5, clarity @ shares, merged


def _separation(scores: Array, members: Array) -> float:
    """Give the gap between the two sides' means, in their joint standard deviation."""
    if min(members.sum(), (~members).sum()) < NEAREST:
        return 0.0
    inside, outside = scores[members], scores[~members]
    return float(abs(inside.mean() - outside.mean()) / np.sqrt(inside.var() + outside.var() + 1e-4))


def _best_cut(scores: Array) -> float:
    """Find where the scores part into two groups with the most variance between them (Otsu)."""
    ordered, below = np.sort(scores), np.arange(1, len(scores))
    sums = np.cumsum(ordered - ordered.mean())[:-1]
    return float(ordered[np.argmax(sums**2 / (below * below[::-1]))])


def _unit(vectors: Array) -> Array:
    return vectors / (np.linalg.norm(vectors, axis=-1, keepdims=True) + 1e-9)

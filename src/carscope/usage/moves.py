"""How to move an example's activations from outside a concept's region to inside it."""

import warnings
from dataclasses import dataclass

import numpy as np
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.extmath import randomized_svd

from carscope.arrays import Array
from carscope.method.car import CAR
from carscope.method.gram import Products
from carscope.usage.contrast import Contrast

MOST_CLUSTERS, PER_CLUSTER = 4, 25  # on each side; examples
DIRECTIONS = 3  # in which the region's boundary is followed
# A cluster's or a class's own move counts as if this many examples said that it has none.
SHRINKAGE = 2.0


@dataclass(frozen=True, eq=False)
class Moves:
    """Each target's move is a mixture of a few vectors."""

    mixtures: Array  # (targets, vectors)
    vectors: Array  # (vectors, features)
    donors: Array  # the group of the positive that each target's move imitates
    # (resamples, vectors, features): how other concept sets might have changed the vectors
    errors: Array | None = None

    def of(self, targets: Array, resamples: Array) -> Array:
        """A resample of -1 is the estimate itself."""
        moves = self.mixtures[targets] @ self.vectors
        for resample in np.unique(resamples[resamples >= 0]):
            assert self.errors is not None
            chosen = resamples == resample
            moves[chosen] += self.mixtures[targets[chosen]] @ self.errors[resample]
        return moves


def plan_moves(
    contrast: Contrast, values: Array, targets: Array, region: CAR | None, resamples: int, seed: int
) -> Moves:
    """``values`` and ``targets`` are the activations of the contrast's rows and targets."""
    if contrast.paired:
        return _like_nearest_pair(contrast, values, targets)
    random = np.random.default_rng(seed)
    count, side = len(values), contrast.has_concept
    plain = np.column_stack([side, contrast.level[:count]])
    clusters = np.zeros(count + len(targets), dtype=int)
    if region is not None:
        basis = _boundary_directions(region, values, seed)
        points = np.concatenate([values @ basis, targets @ basis])
        points -= contrast.level @ np.linalg.lstsq(plain, points[:count])[0][1:]
        clusters = _clusters(points, side, seed)

    # Each target goes from its own cluster outside to that of a positive of its class.
    donors = _donors(contrast, random)
    strata, inside = _indicators(contrast.strata), _indicators(clusters)
    mixtures = np.column_stack(
        [np.ones(len(targets)), strata[count:], inside[donors] - inside[count:]]
    )
    terms = np.column_stack([side, side[:, None] * strata[:count], inside[:count]])
    design = np.column_stack([terms, contrast.level[:count]])
    penalty = np.zeros(design.shape[1])
    penalty[1 : terms.shape[1]] = SHRINKAGE
    weights = np.linalg.pinv(design.T @ design + np.diag(penalty), rcond=1e-10) @ design.T
    weights, design = weights.astype(values.dtype), design.astype(values.dtype)
    centred = values - values.mean(axis=0)
    fitted = weights @ centred

    # A wild bootstrap: each group's residuals keep or change their sign together.
    leverage = np.einsum("ij,ji->i", design, weights).clip(max=0.9)
    residuals = (centred - design @ fitted) / np.sqrt(1 - leverage)[:, None]
    codes = np.unique(contrast.groups, return_inverse=True)[1]
    groups = codes.max() + 1
    signs = random.choice([-1.0, 1.0], (resamples, groups))[:, codes]
    signs *= np.sqrt(groups / max(groups - 2, 1))
    used = weights[: terms.shape[1]]
    errors = np.stack([(used * flips.astype(values.dtype)) @ residuals for flips in signs])
    return Moves(
        mixtures.astype(values.dtype), fitted[: len(used)], contrast.groups[donors], errors
    )


def _like_nearest_pair(contrast: Contrast, values: Array, targets: Array) -> Moves:
    with_it, without = np.split(values, 2)
    nearest = Products(targets, without).squared_distances.argmin(axis=1)
    mixtures = np.eye(len(without), dtype=values.dtype)[nearest]
    return Moves(mixtures, with_it - without, contrast.groups[nearest])


def _boundary_directions(region: CAR, values: Array, seed: int) -> Array:
    """The main directions (features, few) in which the region's decision changes, by weight."""
    sample = values[np.linspace(0, len(values) - 1, min(len(values), 400)).astype(int)]
    support, centre = region.examples_[region.support_], values.mean(axis=0)
    pulls = np.exp(-region.gamma_ * Products(sample, support).squared_distances) * region.dual_coef_
    pulls = pulls.astype(values.dtype)
    gradients = pulls @ (support - centre) - pulls.sum(axis=1, keepdims=True) * (sample - centre)
    _, sizes, directions = randomized_svd(gradients, DIRECTIONS, random_state=seed)
    return directions.T * (sizes / (sizes[0] or 1))


def _clusters(points: Array, side: Array, seed: int) -> Array:
    """A cluster for each row, and one of the negatives' for each target, which follow the rows."""
    count, clusters = len(side), np.zeros(len(points), dtype=int)
    for which in (0, 1):
        members = np.flatnonzero(side == which)
        means = KMeans(
            int(np.clip(len(members) // PER_CLUSTER, 1, MOST_CLUSTERS)), n_init=3, random_state=seed
        )
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # equal points
            clusters[members] = which * MOST_CLUSTERS + means.fit_predict(points[members])
        if which == 0:
            clusters[count:] = means.predict(points[count:])
    return clusters


def _donors(contrast: Contrast, random: np.random.Generator) -> Array:
    """Positives dealt out evenly, from the target's own class where it has a few."""
    count, positives = len(contrast.rows), np.flatnonzero(contrast.has_concept)
    donors = np.empty(len(contrast.targets), dtype=int)
    for stratum in np.unique(contrast.strata[count:]):
        own = positives[contrast.strata[positives] == stratum]
        targets = random.permutation(np.flatnonzero(contrast.strata[count:] == stratum))
        donors[targets] = np.resize(
            random.permutation(own if len(own) >= 5 else positives), len(targets)
        )
    return donors


def _indicators(codes: Array) -> Array:
    return (codes[:, None] == np.unique(codes)).astype(np.float64)

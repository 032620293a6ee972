"""How to move an example's activations from outside a concept's region to inside it."""

import warnings
from dataclasses import dataclass

import numpy as np
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.extmath import randomized_svd

from carscope.probes.car import CAR
from carscope.probes.fast.gram import Products
from carscope.usage.contrast import Contrast, Lookup
from carscope.util.arrays import Array

CLUSTERS = ((1, 2), (2, 1), (2, 2), (1, 4), (4, 4), (1, 8))  # outside and inside, simplest first
PER_CLUSTER, TRIED = 10, 200  # examples
GAIN = 0.15  # in the share of targets that land inside
NEAR_PAIRS = 4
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
    second: "Moves | None" = None  # after other pairs, to show how much the choice matters

    def of(self, targets: Array, resamples: Array) -> Array:
        """A resample of -1 is the estimate itself."""
        moves = self.mixtures[targets] @ self.vectors
        for resample in np.unique(resamples[resamples >= 0]):
            assert self.errors is not None
            chosen = resamples == resample
            moves[chosen] += self.mixtures[targets[chosen]] @ self.errors[resample]
        return moves


def plan_moves(
    contrast: Contrast, lookup: Lookup, region: CAR | None, resamples: int, seed: int
) -> Moves:
    """With no ``region`` to follow, each side is taken to be one cluster."""
    values, targets = lookup(contrast.rows), lookup(contrast.targets)
    random, count = np.random.default_rng(seed), len(values)
    if contrast.paired:
        return _like_near_pairs(contrast, values, targets, random)
    levelled = np.concatenate([values, targets])
    levelled -= values.mean(axis=0) + (contrast.offsets.at(lookup) if contrast.offsets else 0)
    donors = _donors(contrast, random)
    best = _Fit(contrast, levelled[:count], np.zeros(len(levelled), dtype=int), donors)
    if region is not None:
        landed = best.landing(region, targets)
        points = levelled @ _boundary_directions(region, values, seed)
        plain = np.column_stack([contrast.has_concept, contrast.level[:count]])
        points -= contrast.level @ np.linalg.lstsq(plain, points[:count])[0][1:]
        # Clusters that are not needed only add noise, so they must bring many more inside.
        for counts in CLUSTERS:
            if landed > 1 - GAIN:
                break
            clusters = _clusters(points, contrast.has_concept, counts, seed)
            fit = _Fit(contrast, levelled[:count], clusters, donors)
            if (share := fit.landing(region, targets)) >= landed + GAIN:
                best, landed = fit, share
    return Moves(
        best.mixtures, best.vectors, contrast.groups[donors], best.errors(resamples, random)
    )


class _Fit:
    """A regression of activations on side, class, cluster and whatever is held level."""

    def __init__(self, contrast: Contrast, values: Array, clusters: Array, donors: Array) -> None:
        count, side, dtype = len(values), contrast.has_concept, values.dtype
        strata, inside = _indicators(contrast.strata), _indicators(clusters)
        # Each target goes from its own cluster outside to that of a positive of its class.
        mixtures = [np.ones(len(donors)), strata[count:], inside[donors] - inside[count:]]
        terms = np.column_stack([side, side[:, None] * strata[:count], inside[:count]])
        design = np.column_stack([terms, contrast.level[:count]])
        penalty = np.zeros(design.shape[1])
        penalty[1 : terms.shape[1]] = SHRINKAGE
        weights = np.linalg.pinv(design.T @ design + np.diag(penalty), rcond=1e-10) @ design.T
        self._values, self._groups = values, contrast.groups
        self._design, self._weights = design.astype(dtype), weights.astype(dtype)
        self.mixtures = np.column_stack(mixtures).astype(dtype)
        self.vectors = self._weights[: terms.shape[1]] @ values

    def landing(self, region: CAR, targets: Array) -> float:
        """The share of some targets that their moves bring inside the region."""
        return float(region.predict(targets[:TRIED] + self.mixtures[:TRIED] @ self.vectors).mean())

    def errors(self, resamples: int, random: np.random.Generator) -> Array:
        """A wild bootstrap: each group's residuals keep or change their sign together."""
        leverage = np.einsum("ij,ji->i", self._design, self._weights).clip(max=0.9)
        residuals = self._values - self._design @ (self._weights @ self._values)
        codes = np.unique(self._groups, return_inverse=True)[1]
        groups = codes.max() + 1
        signs = random.choice([-1.0, 1.0], (resamples, groups))[:, codes]
        signs *= np.sqrt(groups / max(groups - 2, 1) / (1 - leverage))
        weights = self._weights[: len(self.vectors)]
        return np.stack([(weights * flips.astype(weights.dtype)) @ residuals for flips in signs])


def _like_near_pairs(
    contrast: Contrast, values: Array, targets: Array, random: np.random.Generator
) -> Moves:
    """The change in a pair whose negative is near the target, or is the target."""
    with_it, without = np.split(values, 2)
    distances = Products(targets, without).squared_distances
    nearest = np.argsort(distances, axis=1, kind="stable")[:, :NEAR_PAIRS]
    itself = contrast.rows[len(without) :][nearest[:, :1]] == contrast.targets[:, None]
    first, second = np.where(itself, nearest[:, :1], random.permuted(nearest, axis=1))[:, :2].T
    one, changes = np.eye(len(without), dtype=values.dtype), with_it - without
    other = Moves(one[second], changes, contrast.groups[second])
    return Moves(one[first], changes, contrast.groups[first], second=other)


def _boundary_directions(region: CAR, values: Array, seed: int) -> Array:
    """The main directions (features, few) in which the region's decision changes, by weight."""
    sample = values[np.linspace(0, len(values) - 1, min(len(values), 400)).astype(int)]
    support, centre = np.asarray(region.examples_[region.support_]), values.mean(axis=0)
    pulls = np.exp(-region.gamma_ * Products(sample, support).squared_distances) * region.dual_coef_
    pulls = pulls.astype(values.dtype)
    gradients = pulls @ (support - centre) - pulls.sum(axis=1, keepdims=True) * (sample - centre)
    _, sizes, directions = randomized_svd(gradients, DIRECTIONS, random_state=seed)
    return directions.T * (sizes / (sizes[0] or 1))


def _clusters(points: Array, side: Array, counts: tuple[int, int], seed: int) -> Array:
    """A cluster for each row, and one of the negatives' for each target, which follow the rows."""
    clusters = np.zeros(len(points), dtype=int)
    for which, most in enumerate(counts):
        members = np.flatnonzero(side == which)
        means = KMeans(max(1, min(most, len(members) // PER_CLUSTER)), n_init=3, random_state=seed)
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # equal points
            clusters[members] = which * counts[0] + means.fit_predict(points[members])
        if which == 0:
            clusters[len(side) :] = means.predict(points[len(side) :])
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

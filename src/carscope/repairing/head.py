"""Refitting a linear head on the features that it is given.

The loss is the cross-entropy on the mixture, plus a pull towards the original head, which has
usually seen far more examples, plus a penalty on how far the concepts move the logits. Its targets
blend the labels with the original's own probabilities, corrected for the concepts.
"""

from dataclasses import dataclass
from functools import cache, partial
from typing import NamedTuple

import numpy as np
from scipy.linalg import cholesky, lapack
from scipy.optimize import minimize
from scipy.stats import qmc
from sklearn.linear_model import RidgeCV
from torch import nn

from carscope.repairing.calibration import Calibration, cross_entropy, taught
from carscope.repairing.choosing import Remedy
from carscope.repairing.design import RepairDesign
from carscope.repairing.weights import two_sided
from carscope.util.arrays import Array, as_numpy
from carscope.util.seeds import derive_seed

CONVERGED, SUBSAMPLES, MOSTLY = {"maxiter": 60, "ftol": 1e-5}, 5, 0.5
CURVATURE = 0.1  # of the cross-entropy in a logit, roughly
PROBE_RIDGES = np.logspace(-5, 0, 6)


class Settings(NamedTuple):
    ridge: float  # the pull towards the anchor
    penalty: float  # on the concepts' change in the logits
    anchor: float  # the multiple of the original weights that the ridge pulls towards
    taught: float  # the share of the targets that the original gives, in place of the labels

    def distance(self, other: "Settings") -> float:
        ratios = np.add(self[:2], 1e-5) / np.add(other[:2], 1e-5)
        return float(abs(np.log10(ratios)).sum() + abs(np.subtract(self[2:], other[2:])).sum())


FIRST_TRIALS = [
    Settings(ridge, *rest)
    for ridge in (0.003, 0.3, 1e-4, 0.1, 0.03, 1)
    for rest in ((0.5, 0, 0), (1, 0, 0.6), (10, 0.5, 0.8), (3, 1, 0))
]
LEAST, MOST = (-4.5, -2, 0, 0), (0.5, 2.5, 1.2, 1)  # the first two as powers of ten
PLAIN = [Settings(ridge, 0, 0, 0) for ridge in (0.003, 0.03, 0.3)]


@dataclass(frozen=True, eq=False)
class FittedHead:
    """A head whose logits are followed by probes of the concepts, which calibration subtracts.

    A fit can only ignore a concept as its own examples show it, and some always gets past. Held-out
    folds tell how much.
    """

    heads: "Heads"
    weight: Array  # (features, classes and probes), for the standardised features
    bias: Array

    def logits(self, rows: Array) -> Array:
        return self.heads.values[self.heads.at(rows)] @ self.weight.astype(np.float32) + self.bias

    def terms(self, calibration: Calibration | None) -> tuple[Array, Array]:
        """The weight and the bias, for the features as the model has them."""
        weight, bias = self.weight, self.bias
        if calibration:
            weight = calibration.applied(weight) - calibration.shifts[0]
            bias = calibration.applied(bias[None])[0]
        weight = weight / self.heads.scale[:, None]
        return weight, bias - self.heads.mean @ weight


class Heads:
    """Fits heads in place of the linear ``layer``, from its ``features`` and ``logits``."""

    def __init__(
        self, design: RepairDesign, features: Array, logits: Array, layer: nn.Linear, seed: int
    ) -> None:
        weight, has_bias = as_numpy(two_sided(layer.weight.T)), layer.bias is not None
        self.at, self.logits, self.has_bias, self.seed = design.at, logits, has_bias, seed
        fitted = design.entries(features)
        spread = fitted.std(axis=0)
        self.mean, self.scale = fitted.mean(axis=0) * has_bias, spread + 0.1 * spread.mean() + 1e-12
        self.values = ((features - self.mean) / self.scale).astype(np.float32)
        self.original = (weight - weight.mean(axis=1, keepdims=True)) * self.scale[:, None]
        self._problem = cache(partial(_Problem, self))

    def remedies(self, count: int, *, from_original: bool) -> list[Remedy]:
        """List settings fixed in advance, as a search by the scores would see the proof's folds."""
        points = qmc.scale(qmc.Halton(4, rng=0).random(count), LEAST, MOST)
        spread = [Settings(10**ridge, 10**penalty, *rest) for ridge, penalty, *rest in points]
        chosen = [*FIRST_TRIALS, *spread][:count]
        return [self._remedy(s if from_original else Settings(*s[:2], 0, 0)) for s in chosen]

    def plain(self) -> list[Remedy]:
        """List heads that are simply fitted where the concepts tell nothing of the class."""
        return [*map(self._remedy, PLAIN)]

    def _remedy(self, settings: Settings) -> Remedy:
        return Remedy("head", partial(self._fit, settings), settings._asdict(), self.has_bias)

    def _fit(self, settings: Settings, design: RepairDesign) -> FittedHead:
        problem = self._problem(design)
        weight, bias = problem.solve(settings)
        probes = problem.probes
        return FittedHead(self, np.hstack([weight, probes]), np.pad(bias, (0, probes.shape[1])))


class _Problem:
    """Features in the axes along which the concepts move them, where the penalty is diagonal."""

    def __init__(self, heads: Heads, design: RepairDesign) -> None:
        moved = np.concatenate(design.contrasts(heads.values)).astype(np.float64)
        sizes, axes = np.linalg.eigh(moved.T @ moved)
        self.sizes, self.original = sizes.clip(min=0)[:, None], axes.T @ heads.original
        self.axes, self.has_bias, mixture = axes.astype(np.float32), heads.has_bias, design.mixture
        self.values = design.entries(heads.values) @ self.axes
        weighted = self.values.astype(np.float64) * np.sqrt(mixture.weights)[:, None]
        self.curvature = CURVATURE * weighted.T @ weighted
        self.whole, self.taught = (np.arange(len(mixture)), mixture), taught(design, heads.logits)
        self.subsamples = [self.whole]
        self._solved: dict[Settings, tuple[Array, Array]] = {}
        self.probes = axes @ _probes(design, self.values) if self.has_bias else axes[:, :0]
        if any(design.observed):
            random = np.random.default_rng(derive_seed(heads.seed, "subsamples", len(mixture)))
            drawn = [mixture.subsample(random, by_class=True) for _ in range(SUBSAMPLES)]
            self.subsamples = [(places, mixture.take(places)) for places in drawn]

    def solve(self, settings: Settings) -> tuple[Array, Array]:
        stiffness = settings.ridge + settings.penalty * self.sizes
        centre = settings.anchor * settings.ridge / stiffness * self.original
        # A layer's features are nearly collinear, and undoing that is what lets L-BFGS converge.
        upper = cholesky(self.curvature + np.diag(stiffness[:, 0]), check_finite=False)
        whitening = lapack.dtrtri(upper)[0].astype(np.float32)

        def unpacked(flat: Array) -> tuple[Array, Array]:
            terms = flat.reshape(-1, centre.shape[1])
            return whitening @ terms[:-1].astype(np.float32), 2 * terms[-1] * self.has_bias

        def loss(flat: Array, values: Array, weights: Array, wanted: Array) -> tuple[float, Array]:
            change, bias = unpacked(flat)
            logits = (centre + change).T.astype(np.float32) @ values.T + bias[:, None]
            chances, surprise = cross_entropy(logits, wanted, weights)
            errors = weights * (chances - wanted)
            slopes = ((errors.astype(np.float32) @ values).T + stiffness * change).astype(
                np.float32
            )
            value = (stiffness * change**2).sum() / 2 + surprise
            return value, np.append(whitening.T @ slopes, 2 * errors.sum(axis=1) * self.has_bias)

        # Where labels decide, weights would not do: a fit learns a mask's small groups by heart.
        samples = self.subsamples if settings.taught < MOSTLY else [self.whole]
        start, heads = np.zeros(centre.size + centre.shape[1]), []
        if self._solved:  # the nearest settings' head takes fewer steps than the anchor
            weight, bias = self._solved[min(self._solved, key=settings.distance)]
            start = np.append(upper @ (weight - centre), bias / 2)
        for places, mixture in samples:
            wanted = np.eye(centre.shape[1])[mixture.classes]
            wanted += settings.taught * (self.taught[places] - wanted)
            given = self.values[places], mixture.weights, np.ascontiguousarray(wanted.T)
            minimum = minimize(loss, start, given, "L-BFGS-B", jac=True, options=CONVERGED)
            change, bias = unpacked(minimum.x)
            heads.append((centre + change, bias))
        weight, bias = (np.mean(terms, axis=0) for terms in zip(*heads, strict=True))
        self._solved[settings] = weight, bias
        return self.axes @ weight, bias


def _probes(design: RepairDesign, values: Array) -> Array:
    """Weights that read each value of each concept, but the first, from the features."""
    mixture = design.mixture
    has = [
        levels == level
        for sides, levels in zip(design.concepts, mixture.levels.T, strict=True)
        for level in range(1, len(sides.versions))
    ]
    ridge = RidgeCV(PROBE_RIDGES).fit(values, np.column_stack(has) * 1.0, mixture.weights)
    return ridge.coef_.reshape(len(has), -1).T

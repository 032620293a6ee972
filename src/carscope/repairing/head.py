"""Refitting a linear head on the features that it is given.

The loss is the balanced cross-entropy, plus a pull towards the original head, which has usually
seen far more examples, plus a penalty on how far the concept moves the logits.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import optuna
import pandas as pd
from scipy.optimize import minimize
from scipy.special import log_softmax

from carscope.probes.density_width import quiet_optuna
from carscope.repairing.design import FOLDS, RepairDesign
from carscope.repairing.validation import Validated, validated
from carscope.util import progress
from carscope.util.arrays import Array
from carscope.util.seeds import derive_seed

ITERATIONS, SUBSAMPLES = 60, 5  # the second in each fold
FACTORS = 0.2, 10.0  # by which calibration may scale the logits
Terms = tuple[Array, Array]  # a head's weights and bias
FIRST_TRIALS = [
    {"ridge": ridge, "penalty": penalty, "anchor": anchor}
    for ridge, anchor in ((0.01, 0.0), (0.1, 0.7), (1.0, 1.0))
    for penalty in (0.1, 10.0)
]


class Settings(NamedTuple):
    ridge: float  # the pull towards the anchor
    penalty: float  # on the concept's change in the logits
    anchor: float  # the multiple of the original weights that the ridge pulls towards


@dataclass(frozen=True, eq=False)
class RefittedHead:
    weight: Array  # (features, classes)
    bias: Array
    out_of_fold: Array  # logits for the design's fitting rows
    validation: Validated
    ceiling: float  # the balanced accuracy of such a head where no example has a concept
    trials: pd.DataFrame


class _Part:
    """Features in the axes along which the concepts move them, where the penalty is diagonal."""

    def __init__(self, design: RepairDesign, features: Array, rows: Array, original: Array) -> None:
        moves = [own / np.sqrt(len(own)) for own in design.contrasts(features, rows)]
        moved = np.concatenate([np.zeros_like(features[:1]), *moves]).astype(np.float64)
        sizes, self.axes = np.linalg.eigh(moved.T @ moved)
        self.sizes, self.original = sizes.clip(min=0)[:, None], self.axes.T @ original
        self.axes = self.axes.astype(np.float32)
        self.values = features @ self.axes
        self.classes, self.weights = design.classes[rows], design.weights(rows)

    def fit(self, settings: Settings, has_bias: bool) -> Terms:
        weights = self.weights
        stiffness = settings.ridge + settings.penalty * self.sizes
        centre = settings.anchor * settings.ridge / stiffness * self.original
        scale = 1 / np.sqrt(
            stiffness + 0.2 * (weights @ self.values**2)[:, None]
        )  # for conditioning
        wanted = np.eye(centre.shape[1])[self.classes]

        def unpacked(flat: Array) -> tuple[Array, Array]:
            terms = flat.reshape(-1, centre.shape[1])
            return scale * terms[:-1], 2 * terms[-1] * has_bias

        def loss(flat: Array) -> tuple[float, Array]:
            change, bias = unpacked(flat)
            logs = log_softmax(self.values @ (centre + change).astype(np.float32) + bias, axis=1)
            errors = weights[:, None] * (np.exp(logs) - wanted)
            slopes = self.values.T @ errors.astype(np.float32) + stiffness * change
            value = (stiffness * change**2).sum() / 2 - weights @ (wanted * logs).sum(axis=1)
            return value, np.append(scale * slopes, 2 * errors.sum(axis=0) * has_bias)

        start = np.zeros(centre.size + centre.shape[1])
        found = minimize(
            loss, start, jac=True, method="L-BFGS-B", options={"maxiter": ITERATIONS, "ftol": 1e-6}
        )
        change, bias = unpacked(found.x)
        return self.axes @ (centre + change), bias


def refit(
    design: RepairDesign,
    features: Array,
    original: Array,
    has_bias: bool,
    bound: float,
    trials: int,
    seed: int,
) -> RefittedHead:
    """``features`` are those of the design's fitting rows. ``original`` is (features, classes)."""
    rows, spread = design.fitting, features.std(axis=0)
    mean, scale = features.mean(axis=0) * has_bias, spread + 0.1 * spread.mean() + 1e-12
    values, in_fold = ((features - mean) / scale).astype(np.float32), design.folds[rows]
    original = (original - original.mean(axis=1, keepdims=True)) * scale[:, None]
    random = np.random.default_rng(derive_seed(seed, "subsamples"))
    all_paired = all(sides.paired for sides in design.concepts)

    def parts(seen: Array) -> list[_Part]:
        """Weights alone would not do for a mask, as a fit learns its small groups by heart."""
        drawn = (
            [seen] if all_paired else [design.subsample(seen, random) for _ in range(SUBSAMPLES)]
        )
        return [_Part(design, values[np.searchsorted(rows, own)], own, original) for own in drawn]

    folds = [parts(rows[in_fold != n]) for n in range(FOLDS)]

    def fitted(settings: Settings) -> list[Terms]:
        return [_mean([part.fit(settings, has_bias) for part in fold]) for fold in folds]

    def out_of_fold(heads: list[Terms]) -> Array:
        logits = np.empty((len(rows), original.shape[1]))
        for number, (weight, bias) in enumerate(heads):
            logits[in_fold == number] = values[in_fold == number] @ weight + bias
        return logits

    def calibrated(heads: list[Terms]) -> tuple[Array, list[Terms]]:
        logits = out_of_fold(heads)
        factor, shift = _calibration(logits, design.classes[rows], design.weights(rows), has_bias)
        return factor * logits + shift, [(factor * w, factor * b + shift) for w, b in heads]

    def objective(trial: optuna.Trial) -> float:
        progress.display().advance(trial.number, trials, "trials")
        settings = Settings(
            trial.suggest_float("ridge", 1e-4, 30, log=True),
            trial.suggest_float("penalty", 1e-2, 1e3, log=True),
            trial.suggest_float("anchor", 0, 1.2),
        )
        logits = calibrated(fitted(settings))[0]
        records.append({**settings._asdict(), **validated(design, logits, rows, bound)._asdict()})
        return records[-1]["score"]

    records: list[dict[str, float]] = []
    with quiet_optuna():
        study = optuna.create_study(
            sampler=optuna.samplers.TPESampler(seed=derive_seed(seed, "head"))
        )
        for first in FIRST_TRIALS:
            study.enqueue_trial(first)
        study.optimize(objective, trials)
        best = Settings(**study.best_params)
    logits, heads = calibrated(fitted(best))

    plain = (design.levels[rows] != 1).all(axis=1)
    ceiling = 0.0
    if all((design.classes[rows[plain & (in_fold != n)]] >= 0).any() for n in range(FOLDS)):
        seen = [plain & (in_fold != n) for n in range(FOLDS)]
        alone = [
            _Part(design, values[own], rows[own], original).fit(Settings(0.01, 0, 0), has_bias)
            for own in seen
        ]
        ceiling = validated(design, out_of_fold(alone)[plain], rows[plain], bound).balanced_accuracy

    weight, bias = _mean(heads)
    weight = weight / scale[:, None]
    found = validated(design, logits, rows, bound)
    return RefittedHead(weight, bias - mean @ weight, logits, found, ceiling, pd.DataFrame(records))


def _mean(heads: list[Terms]) -> Terms:
    weight, bias = (np.mean(terms, axis=0) for terms in zip(*heads, strict=True))
    return weight, bias


def _calibration(
    logits: Array, classes: Array, weights: Array, has_bias: bool
) -> tuple[float, Array]:
    """The factor and the shift that suit these out-of-fold logits best."""
    wanted = np.eye(logits.shape[1])[classes]

    def loss(terms: Array) -> tuple[float, Array]:
        logs = log_softmax(terms[0] * logits + terms[1:], axis=1)
        errors = weights[:, None] * (np.exp(logs) - wanted)
        slopes = np.append((errors * logits).sum(), errors.sum(axis=0) * has_bias)
        return -weights @ (wanted * logs).sum(axis=1), slopes

    start, free = np.append(1, np.zeros(logits.shape[1])), [(None, None)] * logits.shape[1]
    found = minimize(loss, start, jac=True, method="L-BFGS-B", bounds=[FACTORS, *free]).x
    return float(found[0]), found[1:]

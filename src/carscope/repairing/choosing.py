"""Cross-fitting remedies, and choosing among them without spending the proof's examples.

Every example gets its logits from a fit that has not seen its fold. The remedy and the calibration
behind those logits are chosen by the scores of the other folds.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import softmax

from carscope.repairing.calibration import Calibration, calibration
from carscope.repairing.design import RepairDesign
from carscope.repairing.quality import brier
from carscope.util.arrays import Array

LEEWAY = 0.3, 0.85  # of the limits on the effect and the flips, which leaves room for intervals
HARMFUL = 1.0  # added to a score, which puts it after any that is harmless
ALL_FOLDS = -1


class Fitted(NamedTuple):
    model: Any  # an estimator, or new weights by name
    logits: Callable[[Array], Array]  # of some rows


@dataclass(frozen=True, eq=False)
class Remedy:
    method: str
    fit: Callable[[RepairDesign], Any]  # gives an object with ``logits(rows)``
    settings: Mapping[str, float] = field(default_factory=dict)
    calibrates: bool = False  # afterwards, and so may give further terms after its logits
    handicap: float = 0  # added to its score


class Limits(NamedTuple):
    """The largest effect, share of flips and harm that the proof will accept."""

    effect: float = np.inf
    flipped: float = np.inf
    # Whether probabilities for the rows are too poor, on any part of the examples.
    harms: Callable[[RepairDesign, Array], bool] = lambda *_: False


class Validated(NamedTuple):
    score: float  # lower is better
    brier: float
    effect: float
    flipped: float


@dataclass(frozen=True, eq=False)
class Chosen:
    remedy: Remedy
    calibration: Calibration | None
    validated: Validated
    logits: Array  # for the proof
    trials: pd.DataFrame  # each remedy's scores, the best first

    def logits_after(self, design: RepairDesign, rows: Array) -> Array:
        """Fit the remedy on ``design``, and return its logits for ``rows``."""
        logits = self.remedy.fit(design).logits(rows)
        return self.calibration.applied(logits) if self.calibration else logits


def cross_fitted(design: RepairDesign, remedy: Remedy) -> Array:
    held = [np.flatnonzero(design.folds[design.rows] == fold) for fold in design.without_fold]
    logits = [
        remedy.fit(others).logits(design.rows[places])
        for places, others in zip(held, design.without_fold.values(), strict=True)
    ]
    return np.concatenate(logits)[np.argsort(np.concatenate(held))].astype(np.float32)


def choose(design: RepairDesign, tried: Iterable[tuple[Remedy, Array]], limits: Limits) -> Chosen:
    """Choose the best of ``tried``, which gives each remedy with its cross-fitted logits."""
    parts, records = {**design.without_fold, ALL_FOLDS: design}, []
    best: dict[int, tuple[Validated, Remedy, Array]] = {}
    for remedy, logits in tried:
        probabilities = softmax(_calibrated(design, remedy, logits)[0], axis=1)
        for fold, part in parts.items():
            trial = _validated(part, probabilities, limits, remedy.handicap)
            in_question = fold == ALL_FOLDS or fold not in best or trial.score < best[fold][0].score
            if in_question and limits.harms(part, probabilities):
                trial = trial._replace(score=trial.score + HARMFUL)
            if fold not in best or trial.score < best[fold][0].score:
                best[fold] = trial, remedy, logits
        records.append({"method": remedy.method, **remedy.settings, **trial._asdict()})
    trial, remedy, logits = best.pop(ALL_FOLDS)
    proof = np.empty((len(design.rows), len(design.dataset.classes)), np.float32)
    for fold, (_, winner, winning) in best.items():
        held = design.folds[design.rows] == fold
        proof[held] = _calibrated(parts[fold], winner, winning)[0][held]
    trials = pd.DataFrame(records).sort_values("score", kind="stable")
    return Chosen(remedy, _calibrated(design, remedy, logits)[1], trial, proof, trials)


def _calibrated(
    design: RepairDesign, remedy: Remedy, logits: Array
) -> tuple[Array, Calibration | None]:
    if not remedy.calibrates:
        return logits.astype(np.float64), None
    fitted = calibration(design.entries(logits), design.mixture)
    return fitted.applied(logits), fitted


def _validated(
    design: RepairDesign, probabilities: Array, limits: Limits, handicap: float
) -> Validated:
    """Score probabilities by their Brier score, plus how far they are past the limits."""
    loss = brier(design.entries(probabilities), design.mixture).value
    effect, flipped = design.largest_effect(probabilities), design.most_flipped(probabilities)
    past = np.array([effect, flipped]) - np.multiply(LEEWAY, [limits.effect, limits.flipped])
    return Validated(float(loss + past.clip(min=0).sum() + handicap), loss, effect, flipped)

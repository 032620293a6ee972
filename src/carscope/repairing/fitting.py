"""Choosing and fitting the remedy for a head, for the last layers, or for an estimator."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any

import numpy as np
import pandas as pd

from carscope.errors import InputError
from carscope.models.layers.trial_passes import is_costly
from carscope.repairing import cloning, harm, seen
from carscope.repairing.choosing import Chosen, Limits, Remedy, choose, cross_fitted
from carscope.repairing.design import RepairDesign
from carscope.repairing.estimator import Estimators
from carscope.repairing.finetuning import Tuner
from carscope.repairing.head import Heads
from carscope.repairing.plan import Planned
from carscope.repairing.quality import auc, brier
from carscope.repairing.seen import Seen
from carscope.util import progress
from carscope.util.arrays import Array
from carscope.util.recall import Arrays
from carscope.util.threads import one_blas_thread

SMALL = 5e6  # values in the head's input, below which threads only slow its fits


@dataclass(frozen=True, eq=False)
class Fit:
    """What the proof needs of a fitted remedy. All logits are for the design's rows."""

    method: str
    logits: Array  # cross-fitted
    cuts: Sequence[float]  # of the delivered model's decisions, as a refit may tune its threshold
    score: float = np.nan
    trials: pd.DataFrame = field(default_factory=pd.DataFrame)
    on_other_donors: Mapping[str, Array] = field(default_factory=dict)
    yardstick: Array | None = None  # its logits cross-fitted, and then fitted on all the examples
    seen: Seen = Seen.NO
    layers: Sequence[str] = ()  # those that were changed
    notes: Sequence[str] = ()
    falls_short: bool = False  # of a head: more layers are needed

    @classmethod
    def of(cls, planned: Planned, chosen: Chosen, yardstick: Array | None, seen: Seen) -> "Fit":
        cuts, score = planned.model.kind.cuts, chosen.validated.score
        further = chosen.trials, planned.on_other_donors(chosen), yardstick, seen
        return cls(chosen.remedy.method, chosen.logits, cuts, score, *further)


def fit_head(
    planned: Planned, name: str, layer: Any, features: Array, trials: int
) -> tuple[Arrays, Fit]:
    """Refit the linear ``layer`` on its input. Its new weights are named as in the whole model."""
    design = planned.design
    with one_blas_thread() if features.size < SMALL else nullcontext():
        heads = Heads(design, features, planned.original, layer, planned.seed)
        was_seen = seen.by_head(design, features, planned.original)
        yardstick = _yardstick(planned, _tried(design, heads.plain(), "plain heads"))
        tried = _tried(design, heads.remedies(trials, from_original=not was_seen), "trials")
        best = _to_match(planned, yardstick, was_seen)
        chosen = choose(design, tried, _limits(planned, best))
        terms = np.vstack(chosen.remedy.fit(design).terms(chosen.calibration)).astype(np.float32)
        fit = Fit.of(planned, chosen, yardstick, was_seen)
    terms = np.diff(terms) if layer.out_features == 1 else terms
    changed = {"weight": terms[:-1].T} | ({"bias": terms[-1]} if heads.has_bias else {})
    changed = {f"{name}.{part}".removeprefix("."): values for part, values in changed.items()}
    return changed, replace(fit, layers=[name], falls_short=_falls_short(planned, best, chosen))


def _falls_short(planned: Planned, best: Array, chosen: Chosen) -> bool:
    """Whether validation shows that more layers are needed than the head.

    Where they cost little to train, they are also tried for a head that only just passes.
    """
    design, validated = planned.design, chosen.validated
    leeway = 1 if is_costly(design.dataset.inputs.take(design.examples)) else 0.5
    limits = _limits(planned, best, leeway)
    # An observed effect is too noisy to hold to the bound itself.
    bound = limits.effect * (1.5 if any(design.observed) else 1)
    harms = limits.harms(design, design.kind.responses(chosen.logits))
    return bool(harms or validated.effect > bound or validated.flipped > limits.flipped)


def fit_layers(planned: Planned, tuner: Tuner, head: Fit | None) -> tuple[Arrays, Fit]:
    """Fine-tune the last layers. The fit of a ``head`` gives the yardstick, if there is one."""
    design = planned.design
    yardstick, was_seen = (head.yardstick, head.seen) if head else (None, Seen.NO)
    fits = len(design.without_fold) + 1 + 2 * len(planned.donor_halves())
    with tuner.ready(fits, None if was_seen else planned.original) as remedy:
        tried = [(remedy, cross_fitted(design, remedy))]
        chosen = choose(design, tried, _limits(planned, _to_match(planned, yardstick, was_seen)))
        changed = remedy.fit(design).model
        return changed, replace(Fit.of(planned, chosen, yardstick, was_seen), layers=tuner.layers)


def fit_estimator(planned: Planned, estimators: Estimators) -> tuple[Any, Fit]:
    design, refits = planned.design, [*estimators.refits()]
    for note in _fewer_rows(estimators.original, refits):
        progress.display().note(note)
    was_seen = seen.by_estimator(estimators, planned.original)
    remedies, tried, reasons = refits + ([] if was_seen else estimators.averaged(refits)), [], []
    for remedy in progress.track(remedies, "remedies"):
        try:
            tried.append((remedy, cross_fitted(design, remedy)))
        except InputError as error:
            reasons.append(f"The remedy '{remedy.method}' was not used. {error}")
    if not tried:
        raise InputError(" ".join(["No remedy suits this estimator.", *reasons[:2]]))
    plain = [(remedy, logits) for remedy, logits in tried if remedy in refits]
    yardstick = _yardstick(planned, plain) if plain else None
    chosen = choose(design, tried, _limits(planned, _to_match(planned, yardstick, was_seen)))
    used = _fewer_rows(estimators.original, [chosen.remedy]) * (chosen.remedy.method != "averaged")
    model = estimators.delivered(chosen)
    return model, replace(Fit.of(planned, chosen, yardstick, was_seen), notes=[*used, *reasons])


def _to_match(planned: Planned, yardstick: Array | None, was_seen: Seen) -> Array:
    """Give the probabilities of the best model without the concepts, for each entry."""
    refitted = None if yardstick is None else yardstick[0]
    return harm.best_yardstick(planned.design, refitted, planned.original, is_fair=not was_seen)[1]


def _limits(planned: Planned, best: Array, leeway: float = 1) -> Limits:
    """Give the proof's limits, with ``leeway`` times its allowance in the Brier score."""
    design, terms = planned.design, planned.terms

    @cache
    def allowed(part: RepairDesign) -> tuple[float, float]:
        entries = best[np.isin(design.mixture.origins, part.mixture.origins)]
        most, least = (measure(entries, part.mixture).value for measure in (brier, auc))
        return most + leeway * terms.max_brier_loss, least - terms.max_auc_loss

    def harms(part: RepairDesign, probabilities: Array) -> bool:
        entries, (most, least) = part.entries(probabilities), allowed(part)
        return brier(entries, part.mixture).value > most or auc(entries, part.mixture).value < least

    return Limits(planned.bound, planned.usage.smallest_flipped, harms)


def _fewer_rows(model: Any, refits: list[Remedy]) -> list[str]:
    notes = []
    if cloning.needs_stopping_rows(model):
        notes.append("A refit holds out an eighth of its rows, as the model stops early.")
    if any(remedy.method.endswith("subsampled") for remedy in refits):
        notes.append(
            "The remedy 'subsampled' fits on fewer rows than were given, to balance the concepts. "
            "It is kept only if it does best in validation."
        )
    return notes


def _tried(
    design: RepairDesign, remedies: list[Remedy], unit: str
) -> Iterator[tuple[Remedy, Array]]:
    return ((remedy, cross_fitted(design, remedy)) for remedy in progress.track(remedies, unit))


def _yardstick(planned: Planned, tried: Iterable[tuple[Remedy, Array]]) -> Array:
    """Stack the best remedy's logits: cross-fitted, then fitted on all for any check data."""
    design = planned.design
    best = choose(design, tried, Limits())
    whole = best.logits_after(design, design.rows) if planned.check else best.logits
    return np.stack([best.logits, whole]).astype(np.float32)

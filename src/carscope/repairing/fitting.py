"""Choosing and fitting the remedy for a head, for the last layers, or for an estimator."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np
from scipy.special import softmax
from torch import nn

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
from carscope.repairing.weights import two_sided
from carscope.util import progress
from carscope.util.arrays import Array, as_numpy
from carscope.util.threads import one_blas_thread

SMALL = 5e6  # values in the head's input, below which threads only slow its fits


@dataclass(frozen=True, eq=False)
class Fit:
    model: Any  # an estimator, or a network's new weights by name
    chosen: Chosen
    on_other_donors: Mapping[str, Array]
    yardstick: tuple[Array, Array] | None = None  # cross-fitted, and fitted on all the examples
    seen: Seen = Seen.NO
    notes: tuple[str, ...] = ()


def fit_head(planned: Planned, layer: nn.Linear, features: Array, trials: int) -> Fit:
    design, has_bias = planned.design, layer.bias is not None
    with one_blas_thread() if features.size < SMALL else nullcontext():
        weight = as_numpy(two_sided(layer.weight.T))
        heads = Heads(design, features, planned.original, weight, has_bias, planned.seed)
        was_seen = seen.by_head(design, features, planned.original)
        yardstick = _yardstick(planned, _tried(design, heads.plain(), "plain heads"))
        tried = _tried(design, heads.remedies(trials, from_original=not was_seen), "trials")
        chosen = choose(design, tried, _limits(planned, yardstick, was_seen))
        terms = np.vstack(chosen.remedy.fit(design).terms(chosen.calibration)).astype(np.float32)
        terms = np.diff(terms) if layer.out_features == 1 else terms
        changed = {"weight": terms[:-1].T} | ({"bias": terms[-1]} if has_bias else {})
        return Fit(changed, chosen, planned.on_other_donors(chosen), yardstick, was_seen)


def head_falls_short(planned: Planned, fit: Fit) -> bool:
    """Whether validation shows that more layers are needed.

    Where they cost little to train, they are also tried for a head that only just passes.
    """
    design, found = planned.design, fit.chosen.validated
    if not is_costly(design.dataset.inputs.take(design.examples)):
        planned = replace(planned, most_lost=(planned.most_lost[0] / 2, planned.most_lost[1]))
    limits = _limits(planned, fit.yardstick, fit.seen)
    # An observed effect is too noisy to hold to the bound itself.
    bound = limits.effect * (1 if len(design.paired) == len(design.concepts) else 1.5)
    harms = limits.harms(design, softmax(fit.chosen.logits.astype(np.float64), axis=1))
    return bool(harms or found.effect > bound or found.flipped > limits.flipped)


def fit_layers(
    planned: Planned, tuner: Tuner, yardstick: tuple[Array, Array] | None, was_seen: Seen
) -> Fit:
    """The last two are a head's, if one was fitted."""
    design = planned.design
    fits = len(design.without_fold) + 1 + 2 * len([*planned.donor_halves()])
    with tuner.ready(fits, None if was_seen else planned.original) as remedy:
        tried = [(remedy, cross_fitted(design, remedy))]
        chosen = choose(design, tried, _limits(planned, yardstick, was_seen))
        changed = remedy.fit(design).changed
        return Fit(changed, chosen, planned.on_other_donors(chosen), yardstick, was_seen)


def fit_estimator(planned: Planned, estimators: Estimators) -> Fit:
    design, refits = planned.design, [*estimators.refits()]
    for note in _fewer_rows(estimators.original, refits):
        progress.display().note(note)
    was_seen = seen.by_estimator(estimators, planned.original)
    tried, reasons = [], []
    for remedy in progress.track(
        refits + ([] if was_seen else estimators.averaged(refits)), "remedies"
    ):
        try:
            tried.append((remedy, cross_fitted(design, remedy)))
        except InputError as error:
            reasons.append(f"The remedy '{remedy.method}' was not used. {error}")
    if not tried:
        raise InputError(" ".join(["No remedy suits this estimator.", *reasons[:2]]))
    plain = [own for own in tried if own[0] in refits]
    yardstick = _yardstick(planned, plain) if plain else None
    chosen = choose(design, tried, _limits(planned, yardstick, was_seen))
    used = _fewer_rows(estimators.original, [chosen.remedy]) * (chosen.remedy.method != "averaged")
    model, on_donors = estimators.delivered(chosen), planned.on_other_donors(chosen)
    return Fit(model, chosen, on_donors, yardstick, was_seen, (*used, *reasons))


def _limits(planned: Planned, yardstick: tuple[Array, Array] | None, was_seen: Seen) -> Limits:
    design, refitted = planned.design, yardstick[0] if yardstick else None
    models = harm.yardsticks(design, refitted, planned.original, is_fair=not was_seen)

    best = min(models.values(), key=lambda own: brier(own, design.mixture).value)

    @cache
    def allowed(part: RepairDesign) -> tuple[float, float]:
        own = best[np.isin(design.mixture.origins, part.mixture.origins)]
        most, least = (measure(own, part.mixture).value for measure in (brier, auc))
        return most + planned.most_lost[0], least - planned.most_lost[1]

    def harms(part: RepairDesign, probabilities: Array) -> bool:
        own, (most, least) = probabilities[part.at(part.mixture.rows)], allowed(part)
        return brier(own, part.mixture).value > most or auc(own, part.mixture).value < least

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
    return ((own, cross_fitted(design, own)) for own in progress.track(remedies, unit))


def _yardstick(planned: Planned, tried: Iterable[tuple[Remedy, Array]]) -> tuple[Array, Array]:
    """The best by its Brier score alone. Only the check data needs it fitted on all examples."""
    design = planned.design
    best = choose(design, tried, Limits())
    return best.logits, best.logits_after(design, design.rows) if planned.check else best.logits

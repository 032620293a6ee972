"""Fitting every kind of probe to every concept set of a layer."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pandas as pd
from sklearn.base import clone

from carscope import progress
from carscope.arrays import Array
from carscope.concept_sets import ConceptSet, each_set
from carscope.examples import Activations
from carscope.method.car import CAR
from carscope.method.folds import splits
from carscope.method.gram import Gram
from carscope.method.linear import CAV, MeanDifference
from carscope.method.probe import Probe
from carscope.seeds import derive_seed

if TYPE_CHECKING:
    from carscope.params import CarParams, CavParams
    from carscope.pool import Pool


class ProbeKey(NamedTuple):
    layer: str
    concept: str
    repeat: int
    kind: str


def unfitted_probes(
    car: CarParams, cav: CavParams, seed: int, layer: str, concept: str, repeat: int
) -> dict[str, Probe]:
    return {
        "car": CAR(car.kernel, C=car.C, gamma=car.gamma),
        "cav": CAV(alpha=cav.alpha, random_state=derive_seed(seed, "cav", layer, concept, repeat)),
        "mean": MeanDifference(),
    }


def fit_layer(
    activations: Activations,
    layer: str,
    sets: pd.DataFrame,
    car: CarParams,
    cav: CavParams,
    seed: int,
) -> dict[ProbeKey, Probe]:
    fitted = {}
    for drawn in progress.track(list(each_set(sets, "fit")), "concept sets"):
        gram = Gram(activations.of(layer, drawn.rows))
        identity = layer, drawn.concept, drawn.repeat
        for kind, probe in unfitted_probes(car, cav, seed, *identity).items():
            fitted[ProbeKey(*identity, kind)] = probe._fit_gram(gram, drawn.has_concept)
    return fitted


def out_of_fold(probe: Probe, gram: Gram, drawn: ConceptSet) -> Array:
    """Each member's side, according to a probe like this one that has not seen its fold."""
    assert drawn.folds is not None
    predict, predicted = probe._fold_predictor(gram), np.empty(len(drawn.rows), dtype=int)
    for train, test in splits(drawn.folds):
        seen = drawn.has_concept[train]
        predicted[test] = predict(train, seen, test) if np.ptp(seen) else seen[0]
    return predicted


def inside_region(
    probe: Probe, drawn: ConceptSet, activations: Activations, layer: str, pool: Pool
) -> Array:
    """Whether each scored example has the concept, by a probe that has not seen it or its group."""
    hidden = activations.of(layer, pool.scored)
    inside = probe.predict(hidden) == 1
    for train, test in [] if drawn.folds is None else splits(drawn.folds):
        related = np.isin(pool.groups[pool.scored], drawn.groups[test])
        if related.any() and np.ptp(drawn.has_concept[train]):
            examples = activations.of(layer, drawn.rows[train])
            refitted = clone(probe).fit(examples, drawn.has_concept[train])
            inside[related] = refitted.predict(hidden[related]) == 1
    return inside

"""Fitting every kind of probe to every concept set of a layer."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import pandas as pd

from carscope import progress
from carscope.concept_sets import each_set
from carscope.examples import Activations
from carscope.method.car import CAR
from carscope.method.gram import Gram
from carscope.method.linear import CAV, MeanDifference
from carscope.method.probe import Probe
from carscope.seeds import derive_seed

if TYPE_CHECKING:
    from carscope.params import CarParams, CavParams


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

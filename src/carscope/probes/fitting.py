"""Fitting every kind of probe to every concept set of a layer."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import cache, partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.base import clone

from carscope.concepts.sets import ConceptSet, each_set
from carscope.outputs.activations import Activations
from carscope.probes.car import CAR
from carscope.probes.fast.gram import Gram
from carscope.probes.linear import CAV, MeanDifference
from carscope.probes.probe import Probe
from carscope.probes.tuning import tune
from carscope.stats.folds import splits
from carscope.util import progress
from carscope.util.arrays import Array
from carscope.util.seeds import derive_seed

if TYPE_CHECKING:
    from carscope.config.params import CarParams, CavParams, TuningParams
    from carscope.examples.dataset import AuditDataset


KEY_COLUMNS = ["layer", "concept", "repeat", "probe"]
Search = Callable[[Probe, Gram, Array, ConceptSet], tuple[Probe, pd.DataFrame]]


class ProbeKey(NamedTuple):
    layer: str
    concept: str
    repeat: int
    kind: str


def first_draws(sets: pd.DataFrame) -> list[ConceptSet]:
    """List each concept's first set to fit, whose probes the output folder saves."""
    return list(each_set(sets[sets["repeat"] == 0], "fit"))


def unfitted_probes(
    car: CarParams, cav: CavParams, seed: int, layer: str, concept: str, repeat: int
) -> dict[str, Probe]:
    return {
        "car": CAR(car.kernel, C=car.C, gamma=car.gamma),
        "cav": CAV(alpha=cav.alpha, random_state=derive_seed(seed, "cav", layer, concept, repeat)),
        "mean": MeanDifference(),
    }


def search_for(tuning: TuningParams, seed: int, key: ProbeKey) -> Search:
    return partial(tune, n_trials=tuning.trials, seed=derive_seed(seed, "tuning", *key))


def fit_layer(
    activations: Activations,
    layer: str,
    sets: pd.DataFrame,
    car: CarParams,
    cav: CavParams,
    tuning: TuningParams | None,
    seed: int,
) -> tuple[dict[ProbeKey, Probe], pd.DataFrame]:
    """Fit a layer's probes. Return them, and the trials of any tuning."""
    fitted, trials = {}, {}
    for drawn in progress.track(list(each_set(sets, "fit")), "concept sets"):
        stored = activations.view(layer, drawn.rows)
        gram, identity = Gram(stored), (layer, drawn.concept, drawn.repeat)
        for kind, probe in unfitted_probes(car, cav, seed, *identity).items():
            key = ProbeKey(*identity, kind)
            if tuning:
                every = np.arange(len(drawn.rows))
                probe, trials[key] = search_for(tuning, seed, key)(probe, gram, every, drawn)
            fitted[key] = probe._fit_gram(gram, drawn.has_concept)
            if isinstance(probe, CAR):
                probe.examples_ = stored  # and not a copy for every set
    return fitted, keyed(trials)


def keyed(tables: Mapping[ProbeKey, pd.DataFrame]) -> pd.DataFrame:
    """Join the tables, with each one's key in the first columns."""
    if not (filled := {key: table for key, table in tables.items() if len(table)}):
        return pd.DataFrame()
    joined = pd.concat(filled, names=[*KEY_COLUMNS, "place"])
    return joined.droplevel("place").reset_index()


def out_of_fold(probe: Probe, gram: Gram, drawn: ConceptSet, search: Search | None = None) -> Array:
    """Predict each member's side, by a probe like this one that has not seen its fold."""
    assert drawn.folds is not None
    predicted = np.empty(len(drawn.rows), dtype=int)
    for train, test in splits(drawn.folds):
        tuned = search(probe, gram, train, drawn)[0] if search else probe
        predicted[test] = predict_fold(tuned, gram, drawn, train, test)
    return predicted


def predict_fold(probe: Probe, gram: Gram, drawn: ConceptSet, train: Array, test: Array) -> Array:
    """Fit on some members and predict others. Whole groups can leave only one side to fit on."""
    seen = drawn.has_concept[train]
    return probe._fold_predictor(gram)(train, seen, test) if np.ptp(seen) else seen[0]


def inside_region(
    probe: Probe,
    drawn: ConceptSet,
    activations: Activations,
    layer: str,
    dataset: AuditDataset,
    hidden: Any = None,
) -> Array:
    """Whether each scored example has the concept, by a probe that has not seen it or its group.

    ``hidden`` stands in for the scored examples' own activations, as after an attack.
    """
    hidden = activations.view(layer, dataset.scored) if hidden is None else hidden
    inside = probe.predict(hidden) == 1
    gram = cache(lambda: Gram(activations.view(layer, drawn.rows)))
    for train, test in [] if drawn.folds is None else splits(drawn.folds):
        related = np.isin(dataset.groups[dataset.scored], drawn.groups[test])
        if related.any() and np.ptp(drawn.has_concept[train]):
            refitted = clone(probe)._fit_gram(gram().take(train), drawn.has_concept[train])
            inside[related] = refitted.predict(hidden[related]) == 1
    return inside

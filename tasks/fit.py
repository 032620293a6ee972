"""The tasks that fit probes, tune their densities and export them."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from carscope.concepts.sets import each_set
from carscope.config.params import CarParams, CavParams, TuningParams
from carscope.probes.car import CAR
from carscope.probes.fitting import ProbeKey, first_draws, fit_layer
from carscope.probes.kernels import RADIAL
from carscope.probes.linear import CAV
from carscope.probes.probe import Probe
from carscope.storage import probe_format
from carscope.storage.store import Ref, Store
from carscope.storage.table_format import to_csv
from carscope.tasks.runtime.caching import Files, Job, cached_task
from carscope.tasks.stored.files import NOTES, SETS, StoredActivations, load_activations
from carscope.team.names import CPU
from carscope.util import progress
from carscope.util.names import file_stem
from carscope.util.seeds import derive_seed
from carscope.util.wording import listed

TRIALS, PROBE_TRIALS = "density_trials.parquet", "probe_trials.parquet"


@dataclass(frozen=True)
class LayerProbes:
    """One layer's fitted probes, with the activations that they were fitted on."""

    fitted: Ref
    activations: StoredActivations

    def load(self, store: Store) -> dict[ProbeKey, Probe]:
        (examples,) = load_activations(store, self.activations).by_layer.values()
        index, arrays = (store.read(self.fitted, f"probes.{e}") for e in ("json", "safetensors"))
        return probe_format.unpack(index, arrays, examples)


@dataclass(frozen=True)
class Densities:
    """The first repeat's regions at one layer, with the trials that chose their widths."""

    probes: LayerProbes
    tuned: Ref

    def load(self, store: Store) -> dict[ProbeKey, CAR]:
        regions = _first_regions(self.probes.load(store))
        for trial in store.read(self.tuned, TRIALS).itertuples():
            if trial.chosen:
                regions[ProbeKey(trial.layer, trial.concept, 0, "car")].density_gamma_ = trial.gamma
        return regions


@cached_task(CPU)
def fit_probes(
    job: Job,
    activations: StoredActivations,
    sets: Ref,
    car: CarParams,
    cav: CavParams,
    tuning: TuningParams | None,
    seed: int,
) -> Files:
    loaded, drawn = load_activations(job.store, activations), job.store.read(sets, SETS)
    (layer,) = loaded.by_layer
    positions = {(s.concept, s.repeat): loaded.positions(s.rows) for s in each_set(drawn, "fit")}
    probes, trials = fit_layer(loaded, layer, drawn, car, cav, tuning, seed)
    index, arrays = probe_format.pack(probes, positions, portable=False)
    return {"probes.json": index, "probes.safetensors": arrays, PROBE_TRIALS: trials}


@cached_task(CPU)
def tune_densities(job: Job, probes: LayerProbes, trials: int, seed: int) -> Files:
    regions = _first_regions(probes.load(job.store))
    records = []
    for key in progress.track([k for k in regions if regions[k].kernel in RADIAL], "concepts"):
        regions[key].tune_density(trials, random_state=derive_seed(seed, "density", *key))
        tried = regions[key].density_trials_
        records += tried.assign(layer=key.layer, concept=key.concept).to_dict("records")
    columns = ["layer", "concept", "trial", "gamma", "accuracy", "chosen"]
    return {TRIALS: pd.DataFrame(records, columns=columns)}


@cached_task()
def export_probes(
    job: Job, layers: Mapping[str, LayerProbes], densities: Densities, sets: Ref
) -> Files:
    """The first repeat's probes as they appear in an output folder, with one matrix a layer."""
    drawn = first_draws(job.store.read(sets, SETS))
    rows = np.unique(np.concatenate([s.rows for s in drawn]))
    positions = {(s.concept, 0): np.searchsorted(rows, s.rows) for s in drawn}
    tuned = densities.load(job.store)
    notes: list[str] = []
    files: dict[str, object] = {NOTES: notes}
    unsettled = []
    for position, (layer, probes) in enumerate(layers.items()):
        fitted = probes.load(job.store)
        if any(isinstance(p, CAV) and p.n_iter_ == p.max_iter for p in fitted.values()):
            unsettled.append(layer)
        stored = load_activations(job.store, probes.activations).view(layer, rows)
        size = probe_format.saved_size(stored.shape[1], len(rows), len(drawn))
        if size > probe_format.LARGEST_SAVED:
            notes.append(f"The probes of {layer} are not saved, as they would take over 2 GB.")
            continue
        first = {k: tuned.get(k, p) for k, p in fitted.items() if k.repeat == 0}
        index, arrays = probe_format.pack(first, positions, portable=True)
        stem = f"probes/{file_stem(position, layer)}"
        files |= {
            f"{stem}.json": index,
            f"{stem}.safetensors": probe_format.streamed(arrays | {"examples": stored}),
        }
    if unsettled:
        notes.append(
            f"Some CAVs at {listed(unsettled)} had not converged at their last epoch, so their "
            "accuracy and TCAV scores are less sure. Large activations need a larger cav.alpha."
        )
    trials = pd.concat([job.store.read(probes.fitted, PROBE_TRIALS) for probes in layers.values()])
    return files | ({"tables/probe_trials.csv": to_csv(trials)} if len(trials) else {})


def _first_regions(probes: Mapping[ProbeKey, Probe]) -> dict[ProbeKey, CAR]:
    return {key: p for key, p in probes.items() if key.repeat == 0 and isinstance(p, CAR)}

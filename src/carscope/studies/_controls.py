"""What raw inputs and an untrained network score, to set beside the model's figures."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from carscope.examples import Activations
from carscope.fitting import ProbeKey
from carscope.method.head import Head
from carscope.method.probe import Probe
from carscope.method.scores import share_by_label
from carscope.method.tap import Network
from carscope.names import escape
from carscope.pool import Pool
from carscope.seeds import derive_seed
from carscope.studies._findings import Findings, pearson
from carscope.usage.controls import RAW, control_accuracies, control_regions, control_views

MOST_SCORED = 2000  # examples behind the controls' TCAR


def controls(
    model: Network,
    pool: Pool,
    truth: pd.DataFrame,
    sets: pd.DataFrame,
    activations: Activations,
    probes: Mapping[ProbeKey, Probe],
    seed: int,
) -> Findings:
    layers, members = list(activations.by_layer), pool.members(model.head or Head(), activations)
    # TCAR can be set against the truth only for concepts that are known throughout.
    known = truth.iloc[pool.scored].astype(np.float64).dropna(axis=1)
    random = np.random.default_rng(derive_seed(seed, "control examples"))
    wanted = MOST_SCORED if known.shape[1] * members.any(axis=0).sum() > 2 else 0
    sample = np.sort(random.permutation(len(pool.scored))[:wanted])
    rows = np.union1d(sets["row"], pool.scored[sample])
    views, notes = control_views(model, pool, rows, layers, derive_seed(seed, "random weights"))

    table = control_accuracies(views, sets, probes, layers)
    regions = table[table["probe"] == "car"]
    metrics = {"control/raw/accuracy": regions["accuracy_raw"].mean()}
    for layer, value in regions.groupby("layer")["accuracy_random"].mean().items():
        metrics[f"control/random/accuracy/{escape(layer)}"] = value
    places, labels = np.nonzero(members[sample])
    like = next(probe for key, probe in probes.items() if key.kind == "car")
    for name, view in {"raw": RAW, "random": layers[-1]}.items():
        if len(places) and view in views.by_layer:
            theirs = sets[sets["concept"].isin(known.columns)]
            inside = control_regions(
                views, view, theirs, like, replace(pool, scored=pool.scored[sample])
            )
            tcar = [share_by_label(flags[places], labels) for flags in inside.values()]
            true = [share_by_label(known[c].to_numpy()[sample][places], labels) for c in inside]
            metrics[f"control/{name}/r_tcar"] = pearson(tcar, true)
    return Findings({"controls": table}, metrics, notes=notes)

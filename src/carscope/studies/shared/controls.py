"""Control experiments: the same probes on raw inputs and on an untrained network."""

from dataclasses import replace

import numpy as np

from carscope.effects.controls import RAW, control_accuracies, control_regions, control_views
from carscope.explain.scores import share_by_label
from carscope.probes.fitted import FittedAudit
from carscope.stats.estimates import pearson
from carscope.studies.shared.findings import Findings
from carscope.util.names import escape
from carscope.util.recall import Recall
from carscope.util.seeds import derive_seed

MOST_SCORED = 2000  # examples behind the controls' TCAR


def controls(audit: FittedAudit, seed: int, recall: Recall) -> Findings:
    dataset, sets = audit.dataset, audit.sets
    layers, members = list(audit.activations.by_layer), audit.members
    # TCAR can be set against the truth only for concepts that are known throughout.
    known = audit.truth.iloc[dataset.scored].astype(np.float64).dropna(axis=1)
    random = np.random.default_rng(derive_seed(seed, "control examples"))
    wanted = MOST_SCORED if known.shape[1] * members.any(axis=0).sum() > 2 else 0
    sample = np.sort(random.permutation(len(dataset.scored))[:wanted])
    lots = [dataset.scored[sample], *(own for _, own in sets.groupby("concept", sort=False)["row"])]
    views, notes = control_views(
        audit.model, dataset, lots, layers, derive_seed(seed, "random weights"), recall
    )

    table = control_accuracies(views, sets, audit.probes, layers)
    regions = table[table["probe"] == "car"]
    metrics = {"control/raw/accuracy": regions["accuracy_raw"].mean()}
    for layer, value in regions.groupby("layer")["accuracy_random"].mean().items():
        metrics[f"control/random/accuracy/{escape(layer)}"] = value
    places, labels = np.nonzero(members[sample])
    like = next(probe for key, probe in audit.probes.items() if key.kind == "car")
    for name, view in {"raw": RAW, "random": layers[-1]}.items():
        if len(places) and view in views.by_layer:
            theirs = sets[sets["concept"].isin(known.columns)]
            inside = control_regions(
                views, view, theirs, like, replace(dataset, scored=dataset.scored[sample])
            )
            tcar = [share_by_label(flags[places], labels) for flags in inside.values()]
            true = [share_by_label(known[c].to_numpy()[sample][places], labels) for c in inside]
            metrics[f"control/{name}/r_tcar"] = pearson(tcar, true)
    return Findings({"controls": table}, metrics, notes=notes)

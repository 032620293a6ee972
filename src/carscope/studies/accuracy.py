"""How well each layer's probes find each concept in held-out examples (Figures 4 and 11)."""

from collections.abc import Mapping
from itertools import product

import numpy as np
import pandas as pd

from carscope.concepts.sets import with_holdouts
from carscope.config.params import CarParams, CavParams, TuningParams
from carscope.outputs.activations import Activations
from carscope.probes.fast.gram import Gram
from carscope.probes.fitting import KEY_COLUMNS, ProbeKey, out_of_fold, search_for, unfitted_probes
from carscope.probes.probe import Probe
from carscope.stats.estimates import share_interval
from carscope.studies.shared.findings import Findings
from carscope.util import progress
from carscope.util.names import escape

BOUNDS = ["accuracy_low", "accuracy_high"]


def run(
    sets: pd.DataFrame,
    activations: Activations,
    probes: Mapping[ProbeKey, Probe],
    tuning: TuningParams,
    car: CarParams,
    cav: CavParams,
    seed: int,
) -> Findings:
    """Scores on the hold-out sets where there are any, and otherwise by cross-validation."""
    pairs, rows = list(product(activations.by_layer, with_holdouts(sets))), []
    for layer, (fitted, holdout) in progress.track(pairs, "concept sets"):
        drawn = holdout or fitted
        gram = Gram(activations.view(layer, drawn.rows))
        identity = layer, drawn.concept, drawn.repeat
        for kind, probe in unfitted_probes(car, cav, seed, *identity).items():
            key = ProbeKey(*identity, kind)
            if holdout:
                predicted = probes[key].predict(gram.examples)
            else:  # each fold tunes for itself, or its examples would help to choose the settings
                search = search_for(tuning, seed, key) if tuning.enabled else None
                predicted = out_of_fold(probe, gram, drawn, search)
            correct = (predicted == drawn.has_concept).astype(np.float64)
            bounds = share_interval(correct, drawn.groups)
            rows.append((*key, len(correct), correct.mean(), *bounds))
    table = pd.DataFrame(rows, columns=[*KEY_COLUMNS, "examples", "accuracy", *BOUNDS])

    # Draws share examples, so their mean is given the interval of one draw and no narrower.
    each = table.groupby(["layer", "concept", "probe"], sort=False)[["accuracy", *BOUNDS]].mean()
    by_layer = table.groupby(["layer", "probe"], sort=False)["accuracy"].mean()
    metrics = {f"accuracy/{probe}/{escape(layer)}": v for (layer, probe), v in by_layer.items()}
    for (layer, concept), value in each.xs("car", level="probe")["accuracy"].items():
        metrics[f"concept/{escape(concept)}/{escape(layer)}/accuracy"] = value
    tables = {
        "accuracy": table.drop(columns=BOUNDS),
        "accuracy_by_layer": by_layer.unstack(sort=False).rename_axis(columns=None).reset_index(),
        "accuracy_by_concept": each.reset_index(),
    }
    return Findings(tables, metrics)

"""How well each layer's probes find each concept in held-out examples (Figures 4 and 11)."""

from collections.abc import Mapping

import pandas as pd

from carscope import progress
from carscope.concept_sets import each_set
from carscope.examples import Activations
from carscope.fitting import ProbeKey
from carscope.method.probe import Probe
from carscope.names import escape
from carscope.studies._findings import Findings


def run(
    sets: pd.DataFrame, test_activations: Activations, probes: Mapping[ProbeKey, Probe]
) -> Findings:
    holdouts = {(drawn.concept, drawn.repeat): drawn for drawn in each_set(sets, "holdout")}
    rows = []
    for key in progress.track(list(probes), "probes"):
        holdout = holdouts[key.concept, key.repeat]
        predicted = probes[key].predict(test_activations.of(key.layer, holdout.rows))
        rows.append((*key, len(predicted), (predicted == holdout.has_concept).mean()))
    table = pd.DataFrame(
        rows, columns=["layer", "concept", "repeat", "probe", "examples", "accuracy"]
    )
    by_layer = table.groupby(["layer", "probe"], sort=False)["accuracy"].mean()
    by_concept = table.query("probe == 'car'").groupby(["concept", "layer"], sort=False)["accuracy"]
    metrics = {f"accuracy/{probe}/{escape(layer)}": v for (layer, probe), v in by_layer.items()}
    for (concept, layer), value in by_concept.mean().items():
        metrics[f"concept/{escape(concept)}/{escape(layer)}/accuracy"] = value
    wide = by_layer.unstack(sort=False).rename_axis(columns=None).reset_index()
    return Findings({"accuracy": table, "accuracy_by_layer": wide}, metrics)

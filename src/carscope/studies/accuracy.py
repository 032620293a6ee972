"""How well each layer's probes find each concept in held-out examples (Figures 4 and 11)."""

from collections.abc import Mapping
from itertools import product

import numpy as np
import pandas as pd

from carscope import progress
from carscope.concept_sets import each_set
from carscope.examples import Activations
from carscope.fitting import ProbeKey, out_of_fold
from carscope.method.folds import share_interval
from carscope.method.gram import Gram
from carscope.method.probe import Probe
from carscope.names import escape
from carscope.studies._findings import Findings

KEYS = ["layer", "concept", "repeat", "probe"]
BOUNDS = ["accuracy_low", "accuracy_high"]


def run(
    sets: pd.DataFrame, test_activations: Activations, probes: Mapping[ProbeKey, Probe]
) -> Findings:
    """Scores on the hold-out sets where there are any, and otherwise by cross-validation."""
    holdouts = list(each_set(sets, "holdout"))
    pairs = list(product(test_activations.by_layer, holdouts or each_set(sets, "fit")))
    kinds, rows = list(dict.fromkeys(key.kind for key in probes)), []
    for layer, drawn in progress.track(pairs, "concept sets"):
        gram = Gram(test_activations.of(layer, drawn.rows))
        for key in (ProbeKey(layer, drawn.concept, drawn.repeat, kind) for kind in kinds):
            probe = probes[key]
            predicted = (
                probe.predict(gram.examples) if holdouts else out_of_fold(probe, gram, drawn)
            )
            correct = (predicted == drawn.has_concept).astype(np.float64)
            rows.append(
                (*key, len(correct), correct.mean(), *share_interval(correct, drawn.groups))
            )
    table = pd.DataFrame(rows, columns=[*KEYS, "examples", "accuracy", *BOUNDS])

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

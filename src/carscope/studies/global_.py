"""Which classes go with which concepts, beside the truth (Table 1, Figures 5 and 13)."""

from collections.abc import Mapping
from typing import cast

import numpy as np
import pandas as pd
from torch import nn

from carscope import progress
from carscope.examples import Activations, Examples
from carscope.fitting import ProbeKey
from carscope.method.linear import LinearProbe
from carscope.method.probe import Probe
from carscope.method.scores import sensitivities, share_by_label, tcar
from carscope.studies._findings import Findings, pearson

TCAV_COLUMNS = {"tcav": "probability", "tcav_logit": "logit"}
SCORES = ("tcar", *TCAV_COLUMNS)


def run(
    model: nn.Module,
    examples: Examples,
    truth: pd.DataFrame,
    test_activations: Activations,
    probes: Mapping[ProbeKey, Probe],
) -> Findings:
    rows, layers = test_activations.rows, list(test_activations.by_layer)
    labels = examples.labels[rows]
    cavs = {layer: [k for k in probes if k.layer == layer and k.kind == "cav"] for layer in layers}
    vectors = {
        layer: np.concatenate([cast(LinearProbe, probes[key]).coef_ for key in keys])
        for layer, keys in cavs.items()
    }
    slopes = {
        column: sensitivities(model, examples.inputs(rows), labels, vectors, output=output)
        for column, output in TCAV_COLUMNS.items()
    }
    parts = []
    for key in progress.track([key for keys in cavs.values() for key in keys], "probes"):
        region = probes[key._replace(kind="car")]
        columns = {
            "layer": key.layer,
            "concept": key.concept,
            "repeat": key.repeat,
            "examples": pd.Series(labels).value_counts().sort_index(),
            "truth": share_by_label(truth[key.concept].to_numpy()[rows], labels),
            "tcar": tcar(region, test_activations.by_layer[key.layer], labels),
        }
        for column, by_layer in slopes.items():
            rising = by_layer[key.layer][:, cavs[key.layer].index(key)] > 0
            columns[column] = share_by_label(rising, labels)
        part = pd.DataFrame(columns)
        part.insert(2, "label", [examples.classes[label] for label in part.index])
        parts.append(part)
    scores = pd.concat(parts, ignore_index=True)

    agreement = pd.DataFrame(
        {"layer": layer, "repeat": repeat}
        | {f"r_{score}": pearson(cells[score], cells["truth"]) for score in SCORES}
        for (layer, repeat), cells in scores.groupby(["layer", "repeat"], sort=False)
    )
    deepest = agreement.set_index(["layer", "repeat"]).loc[(layers[-1], 0)]
    first_draw = scores.query("repeat == 0").drop(columns="repeat").reset_index(drop=True)
    return Findings(
        {"global": first_draw, "global_agreement": agreement},
        {f"global/{name}": value for name, value in deepest.items()},
    )

"""Which classes go with which concepts, beside the truth (Table 1, Figures 5 and 13)."""

from itertools import product
from typing import cast

import numpy as np
import pandas as pd

from carscope.data.concept_sets import ConceptSet, each_set
from carscope.explain.scores import sensitivities, share_by_label
from carscope.probes.fitted import FittedAudit
from carscope.probes.fitting import ProbeKey, inside_region
from carscope.probes.linear import LinearProbe
from carscope.stats.estimates import pearson
from carscope.studies.shared.class_scores import true_shares
from carscope.studies.shared.findings import Findings
from carscope.util import progress
from carscope.util.arrays import Array
from carscope.util.wording import listed

TCAV_COLUMNS = {"tcav": "probability", "tcav_logit": "logit"}
SCORES = ("tcar", *TCAV_COLUMNS)


def run(audit: FittedAudit, room: float) -> Findings:
    dataset = audit.dataset
    # An example counts once for each of its classes.
    places, labels = np.nonzero(audit.members)
    if not len(places):
        return Findings({}, {}, notes=["No example is in any class, so there are no class scores."])
    rows, layers = dataset.scored[places], list(audit.activations.by_layer)
    draws = list(each_set(audit.sets, "fit"))

    def vector(layer: str, drawn: ConceptSet) -> Array:
        probe = cast(LinearProbe, audit.probes[ProbeKey(layer, drawn.concept, drawn.repeat, "cav")])
        return np.asarray(probe.coef_)[0]

    # As many concept vectors at a time as there is room for. Each lot is a pass of the model.
    step = max(1, int(room // (12 * sum(map(audit.activations.width, layers)))))
    differentiable = not dataset.inputs.batch([0]).given
    lots = [
        sensitivities(
            audit.model,
            dataset.inputs.take(rows),
            labels,
            {n: np.stack([vector(n, d) for d in draws[start : start + step]]) for n in layers},
        )
        for start in range(0, len(draws) * differentiable, step)
    ] or [{output: {} for output in TCAV_COLUMNS.values()}]
    slopes = {
        output: {layer: np.hstack([lot[output][layer] for lot in lots]) for layer in reached}
        for output, reached in lots[0].items()
    }
    parts = []
    for layer, (column, drawn) in progress.track(list(product(layers, enumerate(draws))), "probes"):
        region = audit.probes[ProbeKey(layer, drawn.concept, drawn.repeat, "car")]
        inside = inside_region(region, drawn, audit.activations, layer, dataset)[places]
        known = audit.truth[drawn.concept].to_numpy(np.float64)[rows]
        columns = {
            "layer": layer,
            "concept": drawn.concept,
            "repeat": drawn.repeat,
            "examples": pd.Series(labels).value_counts().sort_index(),
            "truth": true_shares(known, labels),
            "tcar": share_by_label(inside, labels),
        }
        for name, output in TCAV_COLUMNS.items():
            slope = slopes[output].get(layer)
            columns[name] = (
                np.nan if slope is None else share_by_label(slope[:, column] > 0, labels)
            )
        part = pd.DataFrame(columns)
        part.insert(2, "label", [dataset.classes[label] for label in part.index])
        parts.append(part)
    scores = pd.concat(parts, ignore_index=True)

    tables = {"global": scores.query("repeat == 0").drop(columns="repeat").reset_index(drop=True)}
    metrics = {}
    if scores.query("repeat == 0")["truth"].count() > 2 * len(layers):  # two points make a line
        tables["global_agreement"] = agreement = _agreement(scores.dropna(subset="truth"))
        deepest = agreement.set_index(["layer", "repeat"]).loc[(layers[-1], 0)]
        metrics = {f"global/{name}": value for name, value in deepest.items()}
    cut_off = [layer for layer in layers if layer not in slopes["logit"]]
    note = (
        f"TCAV is left empty at {listed(cut_off)}, which no gradient reaches. Remove any "
        "detach() or no_grad() on the way to the output."
    )
    return Findings(tables, metrics, notes=[note] if cut_off and differentiable else [])


def _agreement(scores: pd.DataFrame) -> pd.DataFrame:
    return pd.DataFrame(
        {"layer": layer, "repeat": repeat}
        | {f"r_{score}": pearson(cells[score], cells["truth"]) for score in SCORES}
        for (layer, repeat), cells in scores.groupby(["layer", "repeat"], sort=False)
    )

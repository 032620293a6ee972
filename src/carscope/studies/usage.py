"""Which layers carry each concept's effect, and controls for whether it is encoded."""

from dataclasses import replace

import pandas as pd
from scipy.stats import false_discovery_control

from carscope.config.memory import Budget
from carscope.config.params import CarParams, CavParams, UsageParams
from carscope.effects.layers import by_layer, with_layer_verdicts
from carscope.effects.raw import WIDEST
from carscope.models.layers.trial_passes import is_costly
from carscope.probes.fitted import FittedAudit
from carscope.probes.fitting import unfitted_probes
from carscope.studies.shared.controls import MOST_SCORED, controls
from carscope.studies.shared.exemplars import exemplars
from carscope.studies.shared.findings import Findings, effect_metrics
from carscope.util import progress
from carscope.util.recall import Recall

PATCHED, PATCHED_IF_COSTLY = 500, 160  # pairs


def run(
    audit: FittedAudit,
    verdicts: Findings,
    accuracy: Findings,
    usage: UsageParams,
    car: CarParams,
    cav: CavParams,
    thorough: bool,
    seed: int,
    budget: Budget,
    recall: Recall,
) -> Findings:
    dataset, activations = audit.dataset, audit.activations
    overall, effects = verdicts.tables["verdicts"], verdicts.tables["effects"]
    most = None if usage.examples == "all" else usage.examples
    costly = is_costly(dataset.inputs.take(dataset.scored))
    if most == "auto":
        most = PATCHED_IF_COSTLY if costly else PATCHED
    # Another class's spread may lie between other values than those that are patched.
    quoted = effects[["concept"]].merge(overall, "left")
    patched = effects[(quoted["lowest"] == "") | (quoted["label"] == effects["label"])]
    parts = [
        by_layer(
            audit,
            verdicts.arrays[f"pairs/{number}"][:, :most],
            patched[patched["concept"] == name],
            usage.level,
            recall,
        )
        for number, name in enumerate(progress.track(list(overall["concept"]), "concepts"))
    ]
    cells = pd.concat(parts).sort_values(
        "layer",
        key=lambda names: names.map(list(activations.by_layer).index),
        kind="stable",
        ignore_index=True,
    )
    cells.insert(7, "q_value", false_discovery_control(cells["p_value"]))
    cells, overall = with_layer_verdicts(cells, effects, overall, usage.level)
    shown, arrays = exemplars(audit, accuracy.tables["accuracy_by_concept"])
    tables = {"verdicts": overall, "usage": cells, "usage_examples": shown}
    metrics = effect_metrics(cells, cells.merge(overall[["concept", "layer", "label"]]))

    rows = audit.sets["row"].nunique() + min(len(dataset.scored), MOST_SCORED)
    raw = min(WIDEST, sum(tensor.numel() for tensor in dataset.inputs.batch([0]).tensors()))
    too_large = budget.excess(
        4 * rows * (3 * raw + sum(map(activations.width, activations.by_layer)))
    )
    if too_large or not usage.controls:
        return Findings(
            tables, metrics, arrays, [f"There are no controls, as {too_large}."] * usage.controls
        )
    # Settings tuned for the model's layers would handicap the controls.
    untuned = {key: unfitted_probes(car, cav, seed, *key[:3])[key.kind] for key in audit.probes}
    sets = audit.sets.query("repeat == 0") if costly and not thorough else audit.sets
    found = controls(replace(audit, probes=untuned, sets=sets), seed, recall)
    return Findings(tables | found.tables, metrics | found.metrics, arrays, found.notes)

"""Whether the model's output depends on each concept, and controls for whether it is encoded."""

from dataclasses import replace

import numpy as np

from carscope.config.memory import Budget
from carscope.config.params import CarParams, CavParams, UsageParams
from carscope.probes.fitted import FittedAudit
from carscope.probes.fitting import unfitted_probes
from carscope.studies.shared.controls import MOST_SCORED, controls
from carscope.studies.shared.exemplars import exemplars
from carscope.studies.shared.findings import Findings
from carscope.usage.evidence import ContrastBuilder
from carscope.usage.raw import WIDEST
from carscope.usage.trial import try_concepts
from carscope.usage.verdicts import CANNOT_TELL, USED
from carscope.util.names import escape

MOST_HELD, BYTES_HELD = 2500, 28  # examples of one layer in memory; for each value, with copies
MOST_METRICS = 500  # effects; past this, each concept has only its largest


def run(
    audit: FittedAudit,
    usage: UsageParams,
    car: CarParams,
    cav: CavParams,
    seed: int,
    budget: Budget,
) -> Findings:
    model, dataset, activations = audit.model, audit.dataset, audit.activations
    held = BYTES_HELD * min(len(activations.rows), MOST_HELD)
    excess = {
        n: why for n in activations.by_layer if (why := budget.excess(held * activations.width(n)))
    }
    notes = [f"The usage study leaves out {layer}, as {why}." for layer, why in excess.items()]
    if len(excess) == len(activations.by_layer):
        return Findings({}, {}, notes=notes)
    activations = activations.only(*(n for n in activations.by_layer if n not in excess))
    evidence = ContrastBuilder(
        model, dataset, audit.truth, audit.sets, activations, audit.probes, seed
    )
    cells, verdicts = try_concepts(model, dataset, activations, evidence, usage, seed)
    shown, arrays = exemplars(model, dataset, activations, evidence, audit.probes)
    tables = {"verdicts": verdicts, "usage": cells, "usage_examples": shown}

    logged = cells if len(cells) <= MOST_METRICS else verdicts.dropna(subset="effect")
    metrics = {
        f"concept/{escape(c.concept)}/{escape(c.layer)}/effect/{escape(c.label)}": c.effect
        for c in logged.itertuples()
    }
    for name in (USED, CANNOT_TELL):
        metrics[f"usage/{name}"] = float(np.sum(verdicts["verdict"] == name))
    rows = audit.sets["row"].nunique() + min(len(dataset.scored), MOST_SCORED)
    raw = min(WIDEST, sum(tensor.numel() for tensor in dataset.inputs.batch([0]).tensors()))
    too_large = budget.excess(
        4 * rows * (3 * raw + sum(map(activations.width, activations.by_layer)))
    )
    if usage.controls and too_large:
        notes.append(f"There are no controls, as {too_large}.")
    if too_large or not usage.controls:
        return Findings(tables, metrics, arrays, notes)
    # Settings tuned for the model's layers would handicap the controls.
    untuned = {key: unfitted_probes(car, cav, seed, *key[:3])[key.kind] for key in audit.probes}
    found = controls(replace(audit, activations=activations, probes=untuned), seed)
    return Findings(tables | found.tables, metrics | found.metrics, arrays, notes + found.notes)

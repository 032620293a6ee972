"""Whether the model's output depends on each concept, and controls for whether it is encoded."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from carscope.examples import Activations
from carscope.fitting import ProbeKey, unfitted_probes
from carscope.memory import Budget
from carscope.method.probe import Probe
from carscope.method.tap import Network
from carscope.names import escape
from carscope.pool import Pool
from carscope.studies._controls import MOST_SCORED, controls
from carscope.studies._exemplars import exemplars
from carscope.studies._findings import Findings
from carscope.usage.evidence import Evidence
from carscope.usage.raw import WIDEST
from carscope.usage.trial import try_concepts
from carscope.usage.verdicts import CANNOT_TELL, USED

if TYPE_CHECKING:
    from carscope.params import CarParams, CavParams, UsageParams

MOST_HELD, BYTES_HELD = 2500, 28  # examples of one layer in memory; for each value, with copies
MOST_METRICS = 500  # effects; past this, each concept has only its largest


def run(
    model: Network,
    pool: Pool,
    truth: pd.DataFrame,
    sets: pd.DataFrame,
    activations: Activations,
    probes: Mapping[ProbeKey, Probe],
    usage: UsageParams,
    car: CarParams,
    cav: CavParams,
    seed: int,
    budget: Budget,
) -> Findings:
    held = BYTES_HELD * min(len(activations.rows), MOST_HELD)
    excess = {
        n: why for n in activations.by_layer if (why := budget.excess(held * activations.width(n)))
    }
    notes = [f"The usage study leaves out {layer}, as {why}." for layer, why in excess.items()]
    if len(excess) == len(activations.by_layer):
        return Findings({}, {}, notes=notes)
    activations = activations.only(*(n for n in activations.by_layer if n not in excess))
    evidence = Evidence(model, pool, truth, sets, activations, probes, seed)
    cells, verdicts = try_concepts(model, pool, activations, evidence, usage, seed)
    shown, arrays = exemplars(model, pool, activations, evidence, probes)
    tables = {"verdicts": verdicts, "usage": cells, "usage_examples": shown}

    logged = cells if len(cells) <= MOST_METRICS else verdicts.dropna(subset="effect")
    metrics = {
        f"concept/{escape(c.concept)}/{escape(c.layer)}/effect/{escape(c.label)}": c.effect
        for c in logged.itertuples()
    }
    for name in (USED, CANNOT_TELL):
        metrics[f"usage/{name}"] = float(np.sum(verdicts["verdict"] == name))
    rows = sets["row"].nunique() + min(len(pool.scored), MOST_SCORED)
    raw = min(WIDEST, sum(tensor.numel() for tensor in pool.inputs.batch([0]).tensors()))
    too_large = budget.excess(
        4 * rows * (3 * raw + sum(map(activations.width, activations.by_layer)))
    )
    if usage.controls and too_large:
        notes.append(f"There are no controls, as {too_large}.")
    if too_large or not usage.controls:
        return Findings(tables, metrics, arrays, notes)
    # Settings tuned for the model's layers would handicap the controls.
    untuned = {key: unfitted_probes(car, cav, seed, *key[:3])[key.kind] for key in probes}
    found = controls(model, pool, truth, sets, activations, untuned, seed)
    return Findings(tables | found.tables, metrics | found.metrics, arrays, notes + found.notes)

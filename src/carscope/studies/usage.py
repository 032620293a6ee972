"""Whether the model's output depends on each concept, and controls for whether it is encoded."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from carscope.examples import Activations
from carscope.fitting import ProbeKey, unfitted_probes
from carscope.method.probe import Probe
from carscope.method.tap import Network
from carscope.names import escape
from carscope.pool import Pool
from carscope.studies._controls import controls
from carscope.studies._exemplars import exemplars
from carscope.studies._findings import Findings
from carscope.usage.evidence import Evidence
from carscope.usage.trial import try_concepts
from carscope.usage.verdicts import CANNOT_TELL, USED

if TYPE_CHECKING:
    from carscope.params import CarParams, CavParams, UsageParams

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
) -> Findings:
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
    if not usage.controls:
        return Findings(tables, metrics, arrays)
    # Settings tuned for the model's layers would handicap the controls.
    untuned = {key: unfitted_probes(car, cav, seed, *key[:3])[key.kind] for key in probes}
    found = controls(model, pool, truth, sets, activations, untuned, seed)
    return Findings(tables | found.tables, metrics | found.metrics, arrays, found.notes)

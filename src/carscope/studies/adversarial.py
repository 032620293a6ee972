"""TCAR as more of the examples are attacked, beside the model's accuracy (Table 7)."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from carscope.examples import Activations
from carscope.fitting import ProbeKey
from carscope.memory import Budget
from carscope.method.attack import attack
from carscope.method.attribution import NoGradientError
from carscope.method.head import Head
from carscope.method.probe import Probe
from carscope.method.survey import is_costly
from carscope.method.tap import Network
from carscope.pool import Pool
from carscope.seeds import derive_seed
from carscope.studies._class_scores import agreement, class_cells, regions_of
from carscope.studies._findings import Findings, not_run

if TYPE_CHECKING:
    from carscope.params import AdversarialParams

PERCENTS = (0, 5, 10, 20, 50, 70, 100)
AUTOMATIC, AUTOMATIC_IF_COSTLY = 1000, 100


def run(
    model: Network,
    pool: Pool,
    truth: pd.DataFrame,
    sets: pd.DataFrame,
    activations: Activations,
    probes: Mapping[ProbeKey, Probe],
    adversarial: AdversarialParams,
    seed: int,
    budget: Budget,
) -> Findings:
    head, layer, count = model.head or Head(), activations.deepest, adversarial.examples
    if head.task == "regression":
        return not_run("adversarial", "a regression has no class to be attacked")
    if count == "auto":
        count = AUTOMATIC_IF_COSTLY if is_costly(pool.inputs) else AUTOMATIC
    members = pool.members(head, activations)
    known = np.isfinite(pool.labels[pool.scored]).all(axis=1) | (not pool.labelled)
    random = np.random.default_rng(derive_seed(seed, "attacked examples"))
    places = random.permutation(np.flatnonzero(known))[: None if count == "all" else count]
    rows, members = pool.scored[places], members[places]
    if not members.any():
        return not_run("adversarial", "no example is in any class")
    if excess := budget.excess(len(rows) * activations.width(layer) * 8):
        return not_run("adversarial", excess)
    try:
        attacked = attack(
            model,
            pool.inputs.take(rows),
            members,
            layer,
            epsilon=adversarial.epsilon,
            steps=adversarial.steps,
            seed=derive_seed(seed, "attack"),
        )
    except NoGradientError as error:
        return not_run("adversarial", str(error))

    clean = regions_of(rows, pool, sets, activations, probes)
    struck = regions_of(rows, pool, sets, activations, probes, attacked.hidden)
    right = [head.predictions(z) == members for z in (activations.logits(rows), attacked.logits)]
    right = [r.mean(axis=1) if head.task == "multilabel" else r.all(axis=1) for r in right]
    records = []
    for percent in PERCENTS:
        chosen = np.arange(len(rows)) < round(len(rows) * percent / 100)
        mixed = pd.concat([struck[chosen], clean[~chosen]])
        cells = class_cells({"tcar": mixed, "clean": clean}, truth.iloc[rows], members, pool)
        records.append(
            {
                "percent": percent,
                "examples": len(rows),
                "attacked": int(chosen.sum()),
                "model_accuracy": np.where(chosen, right[1], right[0]).mean(),
                "r_tcar": agreement(cells, "tcar"),
                "r_clean": agreement(cells, "tcar", "clean"),
                "tcar_change": (cells["tcar"] - cells["clean"]).abs().mean(),
                "largest_step": attacked.distances[chosen].max(initial=0),
            }
        )
    metrics = {
        f"adversarial/{figure}/{record['percent']}": record[figure]
        for figure in ("r_tcar", "model_accuracy", "tcar_change")
        for record in records
    }
    return Findings({"adversarial": pd.DataFrame(records)}, metrics)

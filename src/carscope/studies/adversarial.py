"""TCAR as more of the examples are attacked, beside the model's accuracy (Table 7)."""

import numpy as np
import pandas as pd

from carscope.config.memory import Budget
from carscope.config.params import AdversarialParams
from carscope.explain.attack import attack
from carscope.explain.attribution import NoGradientError
from carscope.models.layers.trial_passes import is_costly
from carscope.probes.fitted import FittedAudit
from carscope.studies.shared.class_scores import agreement, class_cells, regions_of
from carscope.studies.shared.findings import Findings, not_run
from carscope.util.seeds import derive_seed

PERCENTS = (0, 5, 10, 20, 50, 70, 100)
AUTOMATIC, AUTOMATIC_IF_COSTLY = 1000, 100


def run(audit: FittedAudit, adversarial: AdversarialParams, seed: int, budget: Budget) -> Findings:
    dataset, activations = audit.dataset, audit.activations
    kind, layer, count = audit.model.kind, activations.deepest, adversarial.examples
    if not kind.has_classes:
        return not_run("adversarial", "a regression has no class to be attacked")
    if count == "auto":
        count = AUTOMATIC_IF_COSTLY if is_costly(dataset.inputs) else AUTOMATIC
    members = audit.members
    known = np.isfinite(dataset.labels[dataset.scored]).all(axis=1) | (not dataset.labelled)
    random = np.random.default_rng(derive_seed(seed, "attacked examples"))
    places = random.permutation(np.flatnonzero(known))[: None if count == "all" else count]
    rows, members = dataset.scored[places], members[places]
    if not members.any():
        return not_run("adversarial", "no example is in any class")
    if excess := budget.excess(len(rows) * activations.width(layer) * 8):
        return not_run("adversarial", excess)
    try:
        attacked = attack(
            audit.model,
            dataset.inputs.take(rows),
            members,
            layer,
            epsilon=adversarial.epsilon,
            steps=adversarial.steps,
            seed=derive_seed(seed, "attack"),
        )
    except NoGradientError as error:
        return not_run("adversarial", str(error))

    clean = regions_of(rows, dataset, audit.sets, activations, audit.probes)
    struck = regions_of(rows, dataset, audit.sets, activations, audit.probes, attacked.hidden)
    right = [kind.predictions(z) == members for z in (activations.logits(rows), attacked.logits)]
    right = [r.all(axis=1) if kind.exclusive else r.mean(axis=1) for r in right]
    records = []
    for percent in PERCENTS:
        chosen = np.arange(len(rows)) < round(len(rows) * percent / 100)
        mixed = pd.concat([struck[chosen], clean[~chosen]])
        cells = class_cells(
            {"tcar": mixed, "clean": clean}, audit.truth.iloc[rows], members, dataset
        )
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

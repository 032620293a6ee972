"""What a repair's tasks store, and how its later tasks read that."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from carscope.concepts.definition import Premise
from carscope.config.params import UsageParams
from carscope.outputs.activations import Activations
from carscope.repairing.donors import Donors
from carscope.repairing.fitting import Fit
from carscope.repairing.plan import Planned, RepairTerms
from carscope.repairing.seen import Seen
from carscope.storage.keys import InProcess
from carscope.storage.store import Ref, Store
from carscope.tasks.stored.files import (
    COMPARED,
    LOGITS,
    ROWS,
    SETS,
    TRUTH,
    StoredActivations,
    layer_folder,
    load_activations,
)
from carscope.util.arrays import Array

TRIALS, MIXED, MIXED_CHECK = "trials.parquet", "mixed.parquet", "mixed_check.parquet"
PLAN, FOLDS, DONORS, REGIONS = "plan.json", "folds.npy", "donors.safetensors", "regions.parquet"
CHANGED, CROSS_FITTED = "changed.safetensors", "cross_fitted.safetensors"
CHOICE, REMEDIES = "choice.json", "repair_trials.parquet"
WEIGHTS, ESTIMATOR = "model/weights.safetensors", "model/model.skops"
# The files that hold the fields of ``Planned``: from the intake, and then from the plan.
DRAWN = {"sets": SETS, "trials": TRIALS, "mixed": MIXED, "mixed_check": MIXED_CHECK}
PREPARED = {"truth": TRUTH, "compared": COMPARED, "regions": REGIONS, "folds": FOLDS}
CHOSEN = "method", "cuts", "score", "seen", "layers", "notes", "falls_short"  # of ``Fit``, as JSON


@dataclass(frozen=True)
class StoredRepair:
    """What every step of a repair needs."""

    model: InProcess
    dataset: InProcess
    files: Ref  # the intake's, with the plan's over them once there is one
    activations: StoredActivations
    terms: RepairTerms
    premises: Mapping[str, Premise]
    usage: UsageParams
    seed: int

    def load(self, store: Store) -> Planned:
        files, outputs = self.files, load_activations(store, self.activations.outputs())
        names = {field: name for field, name in (DRAWN | PREPARED).items() if name in files.files}
        fields = {field: store.read(files, name) for field, name in names.items()}
        if PLAN in files.files:
            about, halves = store.read(files, PLAN), store.read(files, DONORS)
            fields |= {name: about[name] for name in ("skipped", "class_weights", "notes")}
            counts = enumerate(about["donors"].items())
            fields["donors"] = {name: Donors(count, *halves[str(n)]) for n, (name, count) in counts}
        given = self.model.value, self.dataset.value, outputs.rows, outputs.logits(outputs.rows)
        return Planned(*given, self.terms, self.premises, self.usage, self.seed, **fields)


def plan_files(planned: Planned) -> dict[str, Any]:
    about = {
        "skipped": planned.skipped,
        "class_weights": planned.class_weights,
        "notes": planned.notes,
        "donors": {name: donors.count for name, donors in planned.donors.items()},
        "needed": planned.is_needed(),
    }
    halves = {str(n): np.stack([d.half, d.donor]) for n, d in enumerate(planned.donors.values())}
    tables = {name: getattr(planned, field) for field, name in PREPARED.items()}
    return tables | {PLAN: about, DONORS: halves}


def output_files(outputs: Activations) -> dict[str, Array]:
    """Lay a model's outputs out as an extraction does."""
    folders = {LOGITS: outputs.outputs} | {layer_folder(n): v for n, v in outputs.by_layer.items()}
    return {ROWS: outputs.rows} | {f"{name}/000000.npy": shard for name, shard in folders.items()}


def fit_files(fit: Fit) -> dict[str, Any]:
    on_donors = fit.on_other_donors
    logits = {"proof": fit.logits} | {f"donors/{n}": v for n, v in enumerate(on_donors.values())}
    logits |= {} if fit.yardstick is None else {"yardstick": fit.yardstick}
    choice = {name: getattr(fit, name) for name in CHOSEN} | {"donors": [*on_donors]}
    return {CROSS_FITTED: logits, CHOICE: choice, REMEDIES: fit.trials}


def load_fit(store: Store, fitted: Ref) -> Fit:
    logits, choice, trials = (store.read(fitted, name) for name in (CROSS_FITTED, CHOICE, REMEDIES))
    on_donors = {name: logits[f"donors/{n}"] for n, name in enumerate(choice.pop("donors"))}
    choice |= {"seen": Seen(choice["seen"]), "yardstick": logits.get("yardstick")}
    return Fit(logits=logits["proof"], trials=trials, on_other_donors=on_donors, **choice)

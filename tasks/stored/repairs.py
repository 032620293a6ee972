"""What a repair's tasks store, and how its later tasks read that."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from carscope.concepts.definition import Premise
from carscope.concepts.sides import each_comparison
from carscope.config.params import UsageParams
from carscope.outputs.activations import Activations
from carscope.repairing.design import RepairDesign, classes_of, labelled, mixture_of
from carscope.repairing.donors import Donors
from carscope.repairing.fitting import Fit
from carscope.repairing.plan import Planned
from carscope.repairing.proof import RepairedLogits
from carscope.repairing.trials import ON_CHECK_DATA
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


@dataclass(frozen=True)
class StoredRepair:
    """What every step of a repair needs."""

    model: InProcess
    dataset: InProcess
    drawn: Ref  # from the intake
    activations: StoredActivations
    premises: Mapping[str, Premise]
    usage: UsageParams
    seed: int
    plan: Ref | None = None  # once there is one

    def load(self, store: Store) -> Planned:
        assert self.plan
        plan = {name: store.read(self.plan, name) for name in self.plan.files}
        return self.planned(store, plan)

    def planned(self, store: Store, plan: Mapping[str, Any]) -> Planned:
        """``plan`` holds the plan's files."""
        about, dataset, outputs = plan[PLAN], self.dataset.value, self.activations.outputs()
        original, classes = load_activations(store, outputs), classes_of(dataset)
        trials, mixed, mixed_check = (
            store.read(self.drawn, n) for n in (TRIALS, MIXED, MIXED_CHECK)
        )
        concepts = [s for s in each_comparison(plan[COMPARED]) if s.concept in about["repaired"]]
        numbered, weights = about["numbered"], np.array(about["class_weights"])

        def designed(rows: Array, lines: Any, compared: Any) -> RepairDesign:
            examples = labelled(classes, rows)
            shares = weights * np.bincount(classes[examples], minlength=len(weights))
            shares = np.ones(len(weights)) if about["balanced"] else shares
            mixture = mixture_of(classes, lines, numbered, compared, shares)
            fields = original.rows, examples, compared, mixture, plan[FOLDS], self.model.value.kind
            return RepairDesign(dataset, *fields)

        check = None
        if len(mixed_check):
            edited = {
                s.concept: s for s in each_comparison(trials[trials["trial"] == ON_CHECK_DATA])
            }
            compared = [edited.get(own.concept) or own.unobserved() for own in concepts]
            check = designed(np.unique(mixed_check["origin"]), mixed_check, compared)
        donors = {
            name: Donors(count, *plan[DONORS][str(number)])
            for number, (name, count) in enumerate(about["donors"].items())
        }
        return Planned(
            self.model.value,
            designed(dataset.scored, mixed, concepts),
            check,
            original.logits(original.rows),
            about["bound"],
            (about["most_lost"][0], about["most_lost"][1]),
            plan[TRUTH],
            store.read(self.drawn, SETS),
            plan[COMPARED],
            trials,
            donors,
            self.premises,
            self.usage,
            self.seed,
        )

    def with_plan(self, plan: Ref) -> "StoredRepair":
        return replace(self, plan=plan)


def output_files(outputs: Activations) -> dict[str, Array]:
    """Laid out as an extraction."""
    folders = {LOGITS: outputs.outputs} | {layer_folder(n): v for n, v in outputs.by_layer.items()}
    return {ROWS: outputs.rows} | {f"{name}/000000.npy": own for name, own in folders.items()}


def fit_files(fit: Fit, **about: Any) -> dict[str, Any]:
    chosen, on_donors = fit.chosen, fit.on_other_donors
    logits = {"proof": chosen.logits} | {f"donors/{n}": v for n, v in enumerate(on_donors.values())}
    if fit.yardstick:
        logits["yardstick"] = np.stack(fit.yardstick).astype(np.float32)
    choice = {
        "method": chosen.remedy.method,
        "score": chosen.validated.score,
        "seen": fit.seen.value,
        "donors": [*on_donors],
        "notes": [*fit.notes],
    }
    return {CROSS_FITTED: logits, CHOICE: choice | about, REMEDIES: chosen.trials}


def load_yardstick(store: Store, fitted: Ref | None) -> tuple[Array, Array] | None:
    both = store.read(fitted, CROSS_FITTED).get("yardstick") if fitted else None
    return None if both is None else (both[0], both[1])


def load_logits(
    store: Store, fitted: Ref, delivered: Array, cuts: Sequence[float]
) -> RepairedLogits:
    """``cuts`` are the original's, which hold unless the fit has its own."""
    logits, choice = store.read(fitted, CROSS_FITTED), store.read(fitted, CHOICE)
    on_donors = {name: logits[f"donors/{number}"] for number, name in enumerate(choice["donors"])}
    yardstick = load_yardstick(store, fitted)
    return RepairedLogits(
        logits["proof"], delivered, on_donors, yardstick, choice.get("cuts", cuts)
    )

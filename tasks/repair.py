"""The tasks of a repair: plan it, fit a remedy, run the result, judge it and scan it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import torch

from carscope.config.params import RepairParams
from carscope.effects.effect import Outputs
from carscope.errors import InputError
from carscope.models.layers.tap import head_input
from carscope.outputs.activations import Activations
from carscope.pytorch.modules import unwrapped
from carscope.repairing import cloning, fitting, planning
from carscope.repairing.design import dealt
from carscope.repairing.donors import find_donors
from carscope.repairing.estimator import intended_weights
from carscope.repairing.finetuning import Tuner
from carscope.repairing.outcomes import Check
from carscope.repairing.proof import Proof, RepairedLogits
from carscope.repairing.seen import Seen
from carscope.repairing.weights import loaded, saved, two_sided, with_weights
from carscope.storage.keys import key_of
from carscope.storage.store import Ref
from carscope.tasks.runtime.caching import Files, Job, cached_task
from carscope.tasks.stored.files import (
    COMPARED,
    SETS,
    SUMMARY,
    TRUTH,
    StoredActivations,
    finding_files,
    load_activations,
)
from carscope.tasks.stored.repairs import (
    CHANGED,
    CHOICE,
    DONORS,
    FOLDS,
    PLAN,
    REGIONS,
    REMEDIES,
    WEIGHTS,
    StoredRepair,
    fit_files,
    load_logits,
    load_yardstick,
    output_files,
)
from carscope.team.names import CPU, GPU
from carscope.util.arrays import Array, as_numpy
from carscope.util.recall import Arrays
from carscope.util.seeds import derive_seed

CHECKED, TOLERANCE = 8, 0.02  # examples; in probability, which allows for half precision


@cached_task(CPU)
def plan_repair(
    job: Job,
    stored: StoredRepair,
    concepts: Sequence[str],
    own_edits: Sequence[str],
    skipped: Mapping[str, str],
    fraction: float,
    balanced: bool,
    most_lost: tuple[float, float],
) -> Files:
    """``own_edits`` are the pairs and edits of the user's, and ``skipped`` what the intake left."""
    network, dataset, usage = stored.model.value, stored.dataset.value, stored.usage
    planning.require_every_class(dataset)
    activations = load_activations(job.store, stored.activations)
    truth, compared, sets = (job.store.read(stored.drawn, n) for n in (TRUTH, COMPARED, SETS))
    found = planning.labelled_by_regions(dataset, truth, compared, sets, activations, concepts)
    if not (repaired := [name for name in concepts if name not in found.skipped]):
        raise planning.nothing_to_repair({**skipped, **found.skipped})
    outputs = Outputs(network, dataset, activations, usage.level)
    about = {
        "numbered": [*concepts],
        "repaired": repaired,
        "skipped": {**skipped, **found.skipped},
        "bound": float(np.median(outputs.bounds(usage.smallest_effect))),
        "balanced": balanced,
        "most_lost": most_lost,
        "class_weights": [1.0] * len(dataset.classes),
        "donors": {},
    }
    plan = {TRUTH: found.truth, COMPARED: found.compared, REGIONS: found.regions, PLAN: about}
    planned = stored.planned(job.store, plan | {FOLDS: np.empty(0)})
    design, random = planned.design, np.random.default_rng(derive_seed(stored.seed, "repair"))
    if not network.has_layers and cloning.weights_its_classes(network.original):
        about["class_weights"] = intended_weights(design, planned.original).tolist()
    folds = dealt(design, max(2, round(1 / fraction)), random)
    donors = {
        sides.concept: find_donors(dataset, sides, random)
        for sides in design.paired
        if sides.concept in own_edits
    }
    about |= {"donors": {name: own.count for name, own in donors.items()}}
    about |= {"needed": planned.is_needed()}
    halves = {str(n): np.stack([own.half, own.donor]) for n, own in enumerate(donors.values())}
    return plan | {FOLDS: folds, DONORS: halves}


@cached_task(CPU)
def refit_head(job: Job, stored: StoredRepair, head: str, trials: int) -> Files:
    planned = stored.load(job.store)
    layer: Any = unwrapped(planned.network.module).get_submodule(head)
    activations = load_activations(job.store, stored.activations)
    fit = fitting.fit_head(
        planned, layer, activations.of(head_input(head), activations.rows), trials
    )
    changed = {f"{head}.{name}".removeprefix("."): values for name, values in fit.model.items()}
    falls_short = fitting.head_falls_short(planned, fit)
    return {CHANGED: changed, **fit_files(fit, layers=[head], falls_short=falls_short)}


@cached_task(GPU)
def finetune_layers(
    job: Job, stored: StoredRepair, modules: list[str], params: RepairParams, head: Ref | None
) -> Files:
    """Each fold's fit is stored when it is done, so that a stopped run resumes after the last."""

    def recall(rows: Array, settings: Any, compute: Callable[[], Arrays]) -> Arrays:
        key = key_of(job.key, rows, settings)
        return job.store.read(
            job.store.get(key) or job.store.put(key, {CHANGED: compute()}), CHANGED
        )

    planned = stored.load(job.store)
    settings = modules, params, stored.seed, job.budget.share, recall
    tuner = Tuner(planned.network, planned.design, *settings)
    seen = Seen(job.store.read(head, CHOICE)["seen"]) if head else Seen.NO
    fit = fitting.fit_layers(planned, tuner, load_yardstick(job.store, head), seen)
    layers = [name for name in modules if name in {key.rpartition(".")[0] for key in fit.model}]
    return {CHANGED: fit.model, **fit_files(fit, layers=layers)}


@cached_task(GPU)
def run_repaired(job: Job, stored: StoredRepair, fitted: Ref | None, head: str | None) -> Files:
    """The outputs of the model as its saved weights load. With no fit, that is the original."""
    before, inputs = load_activations(job.store, stored.activations), stored.dataset.value.inputs
    original, rows = stored.model.value, before.rows
    weights = saved(
        with_weights(original.module, job.store.read(fitted, CHANGED) if fitted else {})
    )
    network = replace(original, module=loaded(original.module, weights))
    layers = [] if head is None else [head_input(head)]
    if fitted and job.store.read(fitted, CHOICE)["method"] != "head":
        hidden, logits = network.run(inputs.take(rows), layers)
        return {**output_files(Activations(rows, hidden, logits)), WEIGHTS: weights}
    # The layers before the head have been run already, so a few examples check the whole model.
    hidden, logits = {n: before.of(n, rows) for n in layers}, before.logits(rows)
    if fitted and head is not None:
        layer: Any = network.module.get_submodule(head)
        with torch.no_grad():
            logits = as_numpy(two_sided(layer(torch.tensor(hidden[layers[0]]).to(layer.weight))))
    tried = inputs.take(rows).trial_rows(CHECKED)
    whole = network.run(inputs.take(rows[tried]))[1]
    if abs(network.kind.responses(whole) - network.kind.responses(logits[tried])).max() > TOLERANCE:
        raise InputError(
            f"With its saved weights, the model's output is not that of its layer {head!r} alone. "
            "Set repair.method to finetune."
        )
    return {**output_files(Activations(rows, hidden, logits)), WEIGHTS: weights}


@cached_task(CPU)
def judge_repair(
    job: Job,
    stored: StoredRepair,
    fitted: Ref | None,
    after: StoredActivations,
    summary: Ref,
    problems: Sequence[Sequence[str]],
    params: RepairParams,
) -> Files:
    """Nothing was ``fitted`` if no repair was needed."""
    assert stored.plan
    planned, store = stored.load(job.store), job.store
    delivered, design = load_activations(store, after), planned.design
    logits = RepairedLogits(planned.original, planned.original, {}, None, design.kind.cuts)
    choice: dict[str, Any] = {"method": "none", "seen": "", "notes": []}
    if fitted:
        logits = load_logits(store, fitted, delivered.logits(design.rows), design.kind.cuts)
        choice = store.read(fitted, CHOICE)
    proof = Proof(
        planned,
        logits,
        bool(fitted),
        Seen(choice["seen"]),
        store.read(stored.plan, REGIONS),
        store.read(stored.plan, PLAN)["skipped"],
        [Check(name, demand, outcome, detail) for name, demand, outcome, detail in problems],
        params,
    )
    found = proof.findings(load_activations(store, stored.activations), delivered)
    about = found.tables["repair"].assign(
        method=choice["method"],
        layer="; ".join(choice.get("layers", [])),
        fitted=len(design.examples) * bool(fitted),
        judged=len(design.dataset.scored),
        folds=len(design.without_fold),
    )
    remedies = store.read(fitted, REMEDIES) if fitted else pd.DataFrame()
    tables = found.tables | {"repair": about, "repair_trials": remedies}
    accuracy = {"accuracy": float(found.metrics["repair/accuracy/after"])}
    found = replace(found, tables=tables, notes=[*found.notes, *choice["notes"]])
    return {**finding_files(found), SUMMARY: store.read(summary, SUMMARY) | accuracy}

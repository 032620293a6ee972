"""A repair: run the examples once, cross-fit a remedy, judge it, and scan the result."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from carscope.concepts.definition import BY_REPAIR
from carscope.config.params import Action, RepairParams
from carscope.errors import InputError
from carscope.flows.audit import concluded, extracted, run_scored
from carscope.flows.model_plan import ModelPlan
from carscope.flows.plan import Extraction, FlowOutputs
from carscope.models.base import Model
from carscope.models.decisions import with_its_decisions
from carscope.outputs.activations import Activations
from carscope.repairing.estimator import Estimators
from carscope.repairing.fitting import fit_estimator
from carscope.repairing.intake import CheckedRepair
from carscope.repairing.plan import RepairTerms
from carscope.repairing.trials import RepairRows
from carscope.repairing.weights import deep_copy, loaded
from carscope.storage.keys import InProcess
from carscope.storage.store import Ref
from carscope.tasks import repair as tasks
from carscope.tasks.intake import store_files
from carscope.tasks.rescan import rescan, rescan_network
from carscope.tasks.runtime.caching import Run
from carscope.tasks.stored import repairs as files
from carscope.tasks.stored.files import MORE_ROWS, NOTES, SUMMARY, StoredActivations
from carscope.tasks.stored.repairs import CHOICE, WEIGHTS, StoredRepair
from carscope.util import progress

UNSAVED = "The folder lacks the model, which cannot be saved."


def repair_plan(
    repair: CheckedRepair,
    name: str,
    command: list[str],
    register: str = "",
    files_read: Sequence[str] = (),
) -> ModelPlan:
    hidden = [edits and (edits.columns, edits.words) for edits in repair.rows.edits.values()]
    manifest = {"repaired": [*repair.concepts]} | ({"register_as": register} if register else {})
    return ModelPlan(
        repair.audit,
        name,
        command,
        files_read,
        action=Action.REPAIR,
        flow=partial(run_repair, repair=repair),
        asked=(_tables(repair.rows), repr(hidden)),
        more_manifest=manifest,
    )


def _tables(rows: RepairRows) -> dict[str, Any]:
    return {files.TRIALS: rows.trials, files.MIXED: rows.mixed, files.MIXED_CHECK: rows.mixed_check}


@dataclass(frozen=True)
class Delivery:
    model: Model  # the repaired one, which shares nothing with the user's
    fitted: Ref | None  # unless no repair was needed
    outputs: Ref
    saved: Ref  # its file, or else a note on why there is none
    scanned: Ref | None
    unsaved: list[str] = field(default_factory=list)  # that reason


def run_repair(run: Run, plan: ModelPlan, repair: CheckedRepair) -> FlowOutputs:
    prepared, params, audit = plan.prepare(run), plan.params, plan.audit
    scored, background = run_scored(run, prepared, params.layers)
    known = np.concatenate([audit.dataset.scored, audit.sets["row"], audit.compared["row"]])
    more = np.setdiff1d(repair.rows.rows, known)
    listed = store_files(run, "list the trials", _tables(repair.rows) | {MORE_ROWS: more})
    examples = InProcess(audit.dataset, audit.digest(more))
    trials = Extraction("activations (trials)", examples, listed.only(MORE_ROWS))
    others = prepared.concept_examples, prepared.more_compared, trials if len(more) else None
    parts = [ref for part in others for ref in extracted(run, prepared, part, params.layers)]
    # Balancing within classes has already taken a concept to be no cause of the label.
    premises = {
        name: BY_REPAIR if premise is None and name in repair.concepts else premise
        for name, premise in audit.causes_label.items()
    }
    inputs = prepared.inputs
    drawn = inputs.truth | inputs.compared | inputs.sets | listed.without(MORE_ROWS)
    given = StoredActivations([*parts, scored]), _terms(repair, params.repair), premises
    stored = StoredRepair(plan.model, plan.dataset, drawn, *given, params.usage, params.seed)
    planned = tasks.plan_repair(run, "plan the repair", stored)
    stored = replace(stored, files=drawn | planned)
    needed = run.store.read(planned, files.PLAN)["needed"]
    deliver = _network if repair.modules else _estimator
    delivery = deliver(run, plan, repair, stored, needed=needed)
    # Only Python is handed the model itself. A command's result is its file.
    unsaved = delivery.unsaved if plan.about["command"] else []
    judged = delivery.fitted, StoredActivations([delivery.outputs]), background.only(SUMMARY)
    proof = tasks.judge_repair(run, "judge the repair", stored, *judged, unsaved, params.repair)
    findings = {"repair": proof.without(SUMMARY)}
    findings |= {"rescan": delivery.scanned} if delivery.scanned else {}
    digests = plan.about["digests"] | {"weights": delivery.model.weights_digest()}
    digests["original_weights"] = plan.about["digests"]["weights"]
    about = {**prepared.about, "digests": digests}
    prepared, background = replace(prepared, about=about), background | proof.only(SUMMARY)
    outputs = concluded(run, prepared, background, findings, delivery.saved, {})
    return replace(outputs, repaired=delivery.model)


def _terms(repair: CheckedRepair, params: RepairParams) -> RepairTerms:
    edits, left_out = repair.rows.edits, repair.audit.problems.skipped
    skipped = {name: why.rstrip(".") for name, why in left_out.items() if name in repair.concepts}
    user_edits = [name for name, edit in edits.items() if not (edit and edit.is_ready)]
    fitting = params.test_fraction, params.balance_classes
    losses = params.max_brier_loss, params.max_auc_loss
    return RepairTerms([*edits], user_edits, skipped, *fitting, *losses)


def _network(
    run: Run, plan: ModelPlan, repair: CheckedRepair, stored: StoredRepair, *, needed: bool
) -> Delivery:
    params, head, tuned = plan.params.repair, None, None
    if needed and repair.head is not None:  # whatever the method, as it also gives the yardstick
        head = tasks.refit_head(run, "refit the head", stored, repair.head, params.trials)
    falls_short = params.method == "auto" and head and run.store.read(head, CHOICE)["falls_short"]
    if falls_short:
        progress.display().note("The head cannot shed the concept at no cost, so more is tuned.")
    if needed and (falls_short or not head or params.method == "finetune"):
        tuned = tasks.finetune_layers(run, "fine-tune", stored, [*repair.modules], params, head)
    fits = [fit for fit in ([tuned] if params.method == "finetune" else [head, tuned]) if fit]
    best = min(fits, key=lambda fit: run.store.read(fit, CHOICE)["score"], default=None)
    kept = best and best.only(files.CHANGED, CHOICE)
    after = tasks.run_repaired(run, "run the repaired model", stored, kept, repair.head)
    outputs, saved, scanned = after.without(WEIGHTS), after.only(WEIGHTS), None
    if needed and params.scan_edits:
        given = stored, StoredActivations([outputs]).outputs(), saved, params.scan_edits
        scanned = rescan_network(run, "scan the repaired model", *given)
    network = loaded(plan.model.value, run.store.content(saved.files[WEIGHTS]))
    return Delivery(network, best, outputs, saved, scanned)


def _estimator(
    run: Run, plan: ModelPlan, repair: CheckedRepair, stored: StoredRepair, *, needed: bool
) -> Delivery:
    """Refit an estimator, in the flow's own process and uncached, as it may not be storable."""
    planned, budget = stored.load(run.store), plan.params.repair.scan_edits
    progress.display().start(step := "refit the estimator")
    started = time.perf_counter()
    estimators = Estimators(plan.model.value, planned.design, repair.rows, planned.seed)
    original, rows = estimators.original, planned.rows
    model, fit = fit_estimator(planned, estimators) if needed else (deep_copy(original), None)
    inputs = planned.dataset.inputs.take(rows)
    repaired = with_its_decisions(estimators.holding(model), inputs)  # a refit may tune a threshold
    after = Activations(rows, {}, estimators.logits(model, rows))
    saved: dict[str, Any]
    try:
        saved, unsaved = {files.ESTIMATOR: estimators.saved(model)}, []
    except InputError as error:
        saved = {NOTES: [f"{UNSAVED} {error}"]}
        unsaved = [f"it cannot be. {error}".rstrip(".")]
    fitted = files.fit_files(replace(fit, cuts=repaired.kind.cuts)) if fit else {}
    outputs = files.output_files(after)
    scanned = rescan(run.store, stored, repaired, after, budget) if fit and budget else None
    progress.display().finish(step, "done", time.perf_counter() - started)
    kept = store_files(run, "store the estimator", fitted | outputs | saved)
    return Delivery(
        repaired,
        kept.only(*fitted) if fitted else None,
        kept.only(*outputs),
        kept.only(*saved),
        store_files(run, "store its scan", scanned) if scanned else None,
        unsaved,
    )

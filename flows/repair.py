"""A repair: run the examples once, cross-fit a remedy, judge it, and scan the result."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from carscope.config.params import Action
from carscope.effects.label_role import BY_REPAIR
from carscope.errors import InputError, unknown
from carscope.flows.audit import AuditOutputs, concluded, extracted, run_scored
from carscope.flows.model_plan import ModelPlan
from carscope.flows.plan import Extraction
from carscope.intake.audit import CheckedAudit
from carscope.models.decisions import with_own_decisions
from carscope.models.identity import weights_digest
from carscope.models.layers.tap import Network
from carscope.models.predictor import Predictor
from carscope.outputs.activations import Activations
from carscope.pytorch.modules import unwrapped
from carscope.repairing.eligibility import why_not_repairable
from carscope.repairing.estimator import Estimators
from carscope.repairing.files import saved_estimator
from carscope.repairing.fitting import fit_estimator
from carscope.repairing.outcomes import NOT_MET
from carscope.repairing.weights import loaded, require_own_copy, trace
from carscope.storage.keys import InProcess, key_of
from carscope.storage.store import Ref
from carscope.tasks import repair as tasks
from carscope.tasks.intake import store_files
from carscope.tasks.rescan import rescan, rescan_network
from carscope.tasks.runtime.caching import Run
from carscope.tasks.stored import repairs as files
from carscope.tasks.stored.files import MORE_ROWS, NOTES, SUMMARY, StoredActivations
from carscope.tasks.stored.repairs import CHOICE, WEIGHTS, StoredRepair, head_input
from carscope.util import progress

UNSAVED = "The folder lacks the model, which cannot be saved."


class RepairPlan(ModelPlan):
    action = Action.REPAIR

    def __init__(
        self,
        audit: CheckedAudit,
        name: str,
        command: list[str],
        repaired: Sequence[str],
        register: str = "",
        files_read: Sequence[str] = (),
    ) -> None:
        """The audit's other concepts are only watched."""
        _require_repairable(audit, repaired)
        self.modules: list[str] = []
        self.head: str | None = None
        if not isinstance(audit.network.module, Predictor):
            self.modules, self.head = trace(audit.network, audit.dataset.inputs)
            require_own_copy(audit.network, audit.dataset.inputs)
            if self.head is None and audit.params.repair.method == "head":
                raise InputError(
                    "The model does not end in one nn.Linear. Set repair.method to finetune."
                )
        if self.head is not None:
            layer, about = head_input(self.head), audit.about_model
            width = unwrapped(audit.network.module).get_submodule(self.head).in_features
            audit = audit.at_layers(
                about["pooling"] | {layer: "none"}, about["widths"] | {layer: width}
            )
        super().__init__(audit, name, command, (), files_read)
        assert audit.for_repair
        self.repaired, self.register, self.rows = [*repaired], register, audit.for_repair

    def for_manifest(self) -> dict[str, Any]:
        register = {"register_as": self.register} if self.register else {}
        return super().for_manifest() | {"repaired": self.repaired} | register

    def tables(self) -> dict[str, Any]:
        rows = self.rows
        return {
            files.TRIALS: rows.trials,
            files.MIXED: rows.mixed,
            files.MIXED_CHECK: rows.mixed_check,
        }

    def fingerprint(self) -> str:
        hidden = [own and (own.columns, own.words) for own in self.rows.edits.values()]
        return key_of(super().fingerprint(), self.dataset, self.tables(), repr(hidden))


@dataclass(frozen=True)
class Delivery:
    network: Network  # the repaired one, which shares nothing with the user's
    fitted: Ref | None  # unless no repair was needed
    outputs: Ref
    saved: Ref  # its file, or else a note on why there is none
    scanned: Ref | None
    unsaved: list[str] = field(default_factory=list)  # that reason

    @property
    def model(self) -> Any:
        module = self.network.module
        return module.model if isinstance(module, Predictor) else module


def run_repair(run: Run, plan: RepairPlan) -> tuple[AuditOutputs, Delivery]:
    prepared, params, audit = plan.prepare(run), plan.params, plan.audit
    scored, background = run_scored(run, prepared, params.layers)
    known = np.concatenate([audit.dataset.scored, audit.sets["row"], audit.compared["row"]])
    more = np.setdiff1d(plan.rows.rows, known)
    listed = store_files(run, "list the trials", plan.tables() | {MORE_ROWS: more})
    examples = InProcess(audit.dataset, audit.digest(more))
    trials = Extraction("activations (trials)", examples, listed.only(MORE_ROWS))
    others = prepared.concept_examples, prepared.more_compared, trials if len(more) else None
    parts = [ref for part in others for ref in extracted(run, prepared, part, params.layers)]
    inputs = prepared.inputs
    assert inputs.truth
    assert inputs.compared
    assert inputs.sets
    # Balancing within classes has already taken a concept to be no cause of the label.
    premises = {
        name: BY_REPAIR if premise is None and name in plan.repaired else premise
        for name, premise in audit.causes_label.items()
    }
    stored = StoredRepair(
        plan.model,
        plan.dataset,
        inputs.truth | inputs.compared | inputs.sets | listed.without(MORE_ROWS),
        StoredActivations([*parts, scored]),
        premises,
        params.usage,
        params.seed,
    )
    skipped = {
        n: why.rstrip(".") for n, why in audit.problems.skipped.items() if n in plan.repaired
    }
    own_edits = [name for name, own in plan.rows.edits.items() if not (own and own.is_ready)]
    most_lost = params.repair.max_brier_loss, params.repair.max_auc_loss
    asked = (
        own_edits,
        skipped,
        params.repair.test_fraction,
        params.repair.balance_classes,
        most_lost,
    )
    planned = tasks.plan_repair(run, "plan the repair", stored, [*plan.rows.edits], *asked)
    stored, needed = stored.with_plan(planned), run.store.read(planned, files.PLAN)["needed"]
    delivery = (_network if plan.modules else _estimator)(run, plan, stored, needed=needed)
    # Only Python is handed the model itself. A command's result is its file.
    unsaved = delivery.unsaved if plan.about["command"] else []
    problems = [["the model", "must be saved", NOT_MET, why] for why in unsaved]
    judged = delivery.fitted, StoredActivations([delivery.outputs]), background.only(SUMMARY)
    proof = tasks.judge_repair(run, "judge the repair", stored, *judged, problems, params.repair)
    findings = {"repair": proof.without(SUMMARY)}
    findings |= {"rescan": delivery.scanned} if delivery.scanned else {}
    about = {**prepared.about, "digests": _digests(plan, delivery.network)}
    prepared, background = replace(prepared, about=about), background | proof.only(SUMMARY)
    return concluded(run, prepared, background, findings, delivery.saved, {}), delivery


def _digests(plan: RepairPlan, repaired: Network) -> dict[str, str]:
    original = plan.about["digests"]
    return original | {
        "weights": weights_digest(repaired.module),
        "original_weights": original["weights"],
    }


def _network(run: Run, plan: RepairPlan, stored: StoredRepair, *, needed: bool) -> Delivery:
    params, fits = plan.params.repair, []
    if needed and plan.head is not None:  # whatever the method, as it also gives the yardstick
        fits.append(tasks.refit_head(run, "refit the head", stored, plan.head, params.trials))
    falls_short = (
        params.method == "auto" and fits and run.store.read(fits[0], CHOICE)["falls_short"]
    )
    if falls_short:
        progress.display().note("The head cannot shed the concept at no cost, so more is tuned.")
    if needed and (falls_short or not fits or params.method == "finetune"):
        head = fits[0] if fits else None
        fits.append(tasks.finetune_layers(run, "fine-tune", stored, plan.modules, params, head))
    allowed = fits[-1:] if params.method == "finetune" else fits
    best = min(allowed, key=lambda own: run.store.read(own, CHOICE)["score"], default=None)
    kept = best and best.only(files.CHANGED, CHOICE)
    after = tasks.run_repaired(run, "run the repaired model", stored, kept, plan.head)
    outputs, saved, scanned = after.without(WEIGHTS), after.only(WEIGHTS), None
    if needed and params.scan_edits:
        given = stored, StoredActivations([outputs]).outputs(), saved, params.scan_edits
        scanned = rescan_network(run, "scan the repaired model", *given)
    original = plan.model.value
    network = replace(
        original, module=loaded(original.module, run.store.content(saved.files[WEIGHTS]))
    )
    return Delivery(network, best, outputs, saved, scanned)


def _estimator(run: Run, plan: RepairPlan, stored: StoredRepair, *, needed: bool) -> Delivery:
    """In the flow's own process and uncached, as an estimator may not survive being stored."""
    planned, budget = stored.load(run.store), plan.params.repair.scan_edits
    progress.display().start(step := "refit the estimator")
    started = time.perf_counter()
    estimators = Estimators(planned.network, planned.design, plan.rows, planned.seed)
    fit = fit_estimator(planned, estimators) if needed else None
    model, rows = fit.model if fit else estimators.copy_of_original(), planned.design.rows
    inputs = planned.design.dataset.inputs.take(rows)
    network = with_own_decisions(estimators.holding(model), inputs)  # a refit may tune a threshold
    after = Activations(rows, {}, estimators.logits(model, rows))
    saved: dict[str, Any]
    try:
        saved, unsaved = {files.ESTIMATOR: saved_estimator(estimators, model)}, []
    except InputError as error:
        saved = {NOTES: [f"{UNSAVED} {error}"]}
        unsaved = [f"it cannot be. {error}".rstrip(".")]
    fitted = files.fit_files(fit, cuts=[*network.kind.cuts]) if fit else {}
    outputs = files.output_files(after)
    scanned = rescan(run.store, stored, network, after, budget) if fit and budget else None
    progress.display().finish(step, "done", time.perf_counter() - started)
    kept = store_files(run, "store the estimator", fitted | outputs | saved)
    return Delivery(
        network,
        kept.only(*fitted) if fitted else None,
        kept.only(*outputs),
        kept.only(*saved),
        store_files(run, "store its scan", scanned) if scanned else None,
        unsaved,
    )


def _require_repairable(audit: CheckedAudit, repaired: Sequence[str]) -> None:
    if reason := why_not_repairable(audit):
        raise InputError(reason)
    known = [*audit.meanings, *audit.problems.skipped]
    for name in (name for name in repaired if name not in known):
        raise unknown("concept", name, known)
    if not {*repaired} & {*audit.meanings}:
        raise InputError(" ".join(audit.problems.skipped.values()))

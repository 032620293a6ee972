"""A repair: run the examples once, refit, and judge the result on examples that were held out."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from carscope.adapters.predictor import Predictor
from carscope.config.params import Action
from carscope.errors import InputError, first_line, unknown
from carscope.flows.audit import AuditOutputs, concluded, extracted, run_scored
from carscope.flows.model_plan import ModelPlan
from carscope.intake.audit import CheckedAudit
from carscope.model.activations import read
from carscope.model.modules import unwrapped
from carscope.repairing.estimator import can_refit, refit_estimator
from carscope.repairing.weights import trace, with_weights
from carscope.storage.keys import key_of
from carscope.storage.store import Ref
from carscope.tasks import repair as tasks
from carscope.tasks.intake import store_files
from carscope.tasks.repair import CHANGED, CHOICE, TRIALS, WEIGHTS, StoredRepair, head_input
from carscope.tasks.runtime.caching import Job, Run
from carscope.tasks.stored.files import LOGITS, NOTES, ROWS, StoredActivations
from carscope.util import progress

ESTIMATOR = "model/model.skops"
LOST, STUBBORN = 0.1, 2.0  # of balanced accuracy; times the bound. Past either, a head has failed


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
        self.repaired, self.register = [*repaired], register

    def for_manifest(self) -> dict[str, Any]:
        register = {"register_as": self.register} if self.register else {}
        return super().for_manifest() | {"repaired": self.repaired} | register

    def fingerprint(self) -> str:
        return key_of(super().fingerprint(), self.dataset)


def run_repair(run: Run, plan: RepairPlan) -> tuple[AuditOutputs, Any]:
    """Also returns a function that gives the repaired model."""
    prepared, params, live = plan.prepare(run), plan.params, (plan.model, plan.dataset)
    scored, background = run_scored(run, prepared, params.layers)
    others = prepared.concept_examples, prepared.more_compared
    parts = [ref for part in others for ref in extracted(run, prepared, part, params.layers)]
    activations, inputs = StoredActivations([*parts, scored]), prepared.inputs
    assert inputs.truth
    assert inputs.compared
    assert inputs.sets
    drawn, settings = inputs.truth | inputs.compared | inputs.sets, (params.usage, params.seed)
    design = tasks.plan_repair(
        run,
        "plan the repair",
        *live,
        drawn,
        activations,
        plan.repaired,
        params.repair.test_fraction,
        *settings,
    )
    stored = StoredRepair(*live, design, activations)
    fitted, after, saved, model = (_network if plan.modules else _estimator)(run, plan, stored)
    roles, choice = dict(plan.audit.causes_label), fitted.only(CHOICE, TRIALS)
    proof = tasks.judge_repair(
        run,
        "judge the repair",
        stored,
        StoredActivations([after]),
        inputs.sets,
        choice,
        roles,
        params.repair,
        *settings,
    )
    return concluded(run, prepared, background, {"repair": proof}, saved, {}), model


def _network(run: Run, plan: RepairPlan, stored: StoredRepair) -> tuple[Ref, Ref, Ref, Any]:
    params, seed, fits = plan.params.repair, plan.params.seed, []
    if plan.head is not None and params.method != "finetune":
        fits.append(tasks.refit_head(run, "refit the head", stored, plan.head, params.trials, seed))
    if not fits or (params.method == "auto" and _has_failed(run.store.read(fits[0], CHOICE))):
        progress.display().note(
            f"Fine-tuning the last layers, for up to {params.epochs} passes"
            + ", as the head cannot shed the concept." * bool(fits)
            + "." * (not fits)
        )
        fits.append(tasks.finetune_layers(run, "fine-tune", stored, plan.modules, params, seed))
    best = min(fits, key=lambda own: run.store.read(own, CHOICE)["shared_score"])
    after = tasks.run_repaired(
        run, "run the repaired model", stored, best.only(CHANGED, CHOICE), plan.head
    )
    changed = run.store.read(best, CHANGED)
    return (
        best,
        after.without(WEIGHTS),
        after.only(WEIGHTS),
        lambda: with_weights(plan.model.value.module, changed),
    )


def _has_failed(head: dict[str, Any]) -> bool:
    return (
        head["effect"] > STUBBORN * head["bound"]
        or head["balanced_accuracy"] < head["ceiling"] - LOST
    )


def _estimator(run: Run, plan: RepairPlan, stored: StoredRepair) -> tuple[Ref, Ref, Ref, Any]:
    """In the flow's own process and uncached, as an estimator may not survive being stored."""
    from skops import io
    from skops.io.exceptions import UnsupportedTypeException

    design, bound = stored.load(Job(run.store, run.device, "", run.budget))
    network, trials = refit_estimator(plan.model.value, design, bound, plan.params.seed)
    rows, model = np.union1d(design.dataset.scored, design.compared["row"]), network.module.model
    logits = read(network, design.dataset.inputs.take(rows), [])[1]
    after = {ROWS: rows, f"{LOGITS}/000000.npy": logits}
    choice = {CHOICE: {"method": trials["method"].iloc[0]}, TRIALS: trials}
    saved: dict[str, Any]
    try:
        saved = {ESTIMATOR: io.dumps(model)}
    except (UnsupportedTypeException, TypeError) as error:
        saved = {
            NOTES: [f"The folder lacks the model, which skops cannot write: {first_line(error)}."]
        }
    files = store_files(run, "refit the estimator", after | choice | saved)
    return files.only(*choice), files.only(*after), files.only(*saved), lambda: model


def _require_repairable(audit: CheckedAudit, repaired: Sequence[str]) -> None:
    network, head = audit.network, audit.network.head
    if isinstance(network.module, Predictor) and (
        network.module.score or not can_refit(network.module.model)
    ):
        raise InputError(
            "This model cannot be refitted. A repair takes a PyTorch classifier, or a fitted "
            "classifier with scikit-learn's interface."
        )
    if not network.kind.exclusive or (head and head.readout):
        kind = (
            "read through choices or score"
            if head and head.readout
            else f"a {network.kind.name} model"
        )
        raise InputError(
            f"A repair takes a classifier with one class an example, and this is {kind}. Retrain "
            "it on examples with the concept and without, then audit it again."
        )
    if not audit.dataset.labelled:
        raise InputError(
            "A repair needs the examples' labels, to keep the model accurate. Give them."
        )
    for name in repaired:
        if name not in audit.meanings:
            skipped = " ".join(audit.problems.skipped)
            raise InputError(skipped) if skipped else unknown("concept", name, audit.meanings)

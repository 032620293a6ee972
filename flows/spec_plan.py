"""Making the plan for the audit that a spec describes."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from carscope.config.params import Action
from carscope.flows.model_plan import ModelPlan
from carscope.flows.repair import RepairPlan
from carscope.flows.scan import ScanPlan
from carscope.gates.validation import checked_gates, findings_gates
from carscope.models.identity import outputs_digest
from carscope.models.predictor import Predictor
from carscope.specs.build import build_audit
from carscope.specs.paths import SpecFolder, plain
from carscope.specs.schema import Spec
from carscope.storage.keys import key_of
from carscope.tracking.registry import pinned
from carscope.util.file_reads import recording
from carscope.util.wording import counted


def with_pinned_model(spec: Spec, weights: str | None = None) -> Spec:
    """The spec with ``weights``, or else with its registry alias resolved to a version."""
    if weights is None and spec.model.stored_at.startswith("models:/"):
        weights = pinned(spec.model.stored_at)
    if not weights:
        return spec
    update = {"saved" if spec.model.saved else "weights": weights}
    return spec.model_copy(update={"model": spec.model.model_copy(update=update)})


def plan_from_spec(
    spec: Spec,
    path: Path,
    chosen: Mapping[str, Any],
    studies: Sequence[str],
    command: list[str],
    device: str | None = None,
    action: Action = Action.AUDIT,
) -> tuple[ModelPlan, str]:
    """The plan, and the device that its model is on.

    Make it and run it within one ``recording``, so that results list the files that they rest on.
    """
    with recording(path.parent) as reads:
        plan, device = _plan(spec, path, chosen, studies, command, device, action)
        audit, outputs = plan.audit, ""
        if reads.has_user_model and isinstance(audit.network.module, Predictor):
            outputs = outputs_digest(audit.network, audit.dataset.inputs)
        digest = key_of(plan.model, outputs, reads.for_key())
        plan.model = replace(plan.model, digest=digest)
    return plan, device


def _plan(
    spec: Spec,
    path: Path,
    chosen: Mapping[str, Any],
    studies: Sequence[str],
    command: list[str],
    device: str | None,
    action: Action,
) -> tuple[ModelPlan, str]:
    spec, name = with_pinned_model(spec), spec.name or plain(path.stem)
    built = build_audit(spec, path, chosen, studies, device, action)
    audit, paths = built.audit, SpecFolder(path.absolute().parent)
    plan: ModelPlan
    if action is Action.SCAN:
        limits = findings_gates(spec.gates, name, paths)
        plan = ScanPlan(
            audit, name, command, built.metadata, spec.expected, limits, built.files_read
        )
        judged = len(limits)
    elif action is Action.REPAIR:
        repaired, judged = spec.repair.concepts or [*spec.concepts], 0
        plan = RepairPlan(
            audit, name, command, repaired, spec.repair.register_as or "", built.files_read
        )
    else:
        gates = checked_gates(spec.gates, audit, audit.studies, name, paths)
        plan, judged = ModelPlan(audit, name, command, gates, built.files_read), len(gates)
    if others := len(spec.gates) - judged:
        audit.problems.remarks.append(
            f"This {action} did not judge {counted(others, 'gate')} of the spec. 'carscope scan' "
            "judges max_findings, and 'carscope audit' the rest."
        )
    model, data = spec.model, spec.data
    if model.stored_at.startswith(("models:/", "runs:/")):
        plan.source["model"] = model.stored_at
    else:
        named = model.factory or model.torchvision or model.timm or model.huggingface
        plan.source["model"] = paths.name(paths.path(model.stored_at or named or ""))
    files = data.table or data.images or data.audio or data.text or data.series or ""
    plan.source["data"] = paths.name(paths.path(files))
    return plan, built.device

"""Making the plan for the audit that a spec describes."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from carscope.flows.model_plan import ModelPlan
from carscope.gates.validation import checked_gates
from carscope.specs.build import build_audit
from carscope.specs.paths import SpecFolder, plain
from carscope.specs.schema import Spec
from carscope.tracking.registry import pinned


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
) -> tuple[ModelPlan, str]:
    """The plan, and the device that its model is on."""
    spec, name = with_pinned_model(spec), spec.name or plain(path.stem)
    planned, paths = (
        build_audit(spec, path, chosen, studies, device),
        SpecFolder(path.absolute().parent),
    )
    gates = checked_gates(spec.gates, planned.audit, planned.audit.studies, name, paths)
    plan = ModelPlan(planned.audit, name, command, gates, planned.files_read)
    model, data = spec.model, spec.data
    if model.stored_at.startswith(("models:/", "runs:/")):
        plan.source["model"] = model.stored_at
    else:
        named = model.factory or model.torchvision or model.timm or model.huggingface
        plan.source["model"] = paths.name(paths.path(model.stored_at or named or ""))
    files = data.table or data.images or data.audio or data.text or data.series or ""
    plan.source["data"] = paths.name(paths.path(files))
    return plan, planned.device

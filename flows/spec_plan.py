"""Making the plan for the audit that a spec describes."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from carscope.config.params import Action
from carscope.config.studies import audit_studies
from carscope.flows.model_plan import ModelPlan
from carscope.flows.repair import repair_plan
from carscope.flows.scan import scan_plan
from carscope.gates.validation import checked_gates, findings_gates
from carscope.intake.audit import Intake, require_concepts
from carscope.models.layers.tap import Network
from carscope.pytorch.devices import choose_device, moved_to
from carscope.repairing.intake import check_for_repair
from carscope.scanning.hints import Hints
from carscope.scanning.intake import check_for_scan, subject_masks
from carscope.specs.build import open_spec, spec_concepts, spec_params, spec_removal
from carscope.specs.paths import SpecFolder, plain
from carscope.specs.scans import metadata_of
from carscope.specs.schema import Spec
from carscope.storage.keys import key_of
from carscope.tracking.registry import pinned
from carscope.util.file_reads import recording
from carscope.util.spelling import folded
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
        audit, outputs = plan.audit, None
        # A predictor that runs the user's code may ask a file or a server at any row.
        if reads.has_user_model and not audit.model.has_layers:
            outputs = audit.model.run(audit.dataset.inputs)[1]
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
    params, paths = spec_params(spec, path, chosen), SpecFolder(path.absolute().parent)
    studies = audit_studies(studies or [folded(study) for study in spec.studies])
    device, opened = choose_device(device or params.device), open_spec(spec, path)
    pooling, built, problems = spec.pooling, opened.model, opened.problems
    if "layers" in chosen and isinstance(pooling, dict):
        pooling = {layer: pooling[layer] for layer in pooling if layer in params.layers}
    built = replace(built, settings=replace(built.settings, layers=params.layers, pooling=pooling))
    if isinstance(built, Network):
        built.module = moved_to(built.module, device)
    given = built, opened.audited.data
    if action is Action.SCAN:
        metadata = metadata_of(opened.audited, opened.reader)
        audit = check_for_scan(*given, params, problems)
        limits = findings_gates(spec.gates, name, paths)
        masks = subject_masks(opened.reader.subjects(opened.audited), audit, "data.subject")
        hints = Hints(spec.protected, spec.families, spec.vocabulary, masks)
        plan = scan_plan(
            audit, name, command, metadata, spec.expected, hints, limits, opened.files_read
        )
        judged = len(limits)
    elif action is Action.REPAIR:
        removal, judged = spec_removal(spec, opened.reader), 0
        concepts = spec_concepts(spec, opened, removal.concepts)
        repair = check_for_repair(*given, concepts, params, problems, removal)
        plan = repair_plan(repair, name, command, spec.repair.register_as or "", opened.files_read)
    else:
        require_concepts(concepts := spec_concepts(spec, opened), "audit")
        audit = Intake(*given, concepts, params, problems, studies).finish()
        gates = checked_gates(spec.gates, audit, audit.studies, name, paths)
        plan, judged = ModelPlan(audit, name, command, opened.files_read, gates=gates), len(gates)
    if others := len(spec.gates) - judged:
        problems.remarks.append(
            f"This {action} did not judge {counted(others, 'gate')} of the spec. 'carscope scan' "
            "judges those that count its findings, and 'carscope audit' the rest."
        )
    model, data = spec.model, spec.data
    if model.stored_at.startswith(("models:/", "runs:/")):
        plan.source["model"] = model.stored_at
    else:
        named = model.factory or model.torchvision or model.timm or model.huggingface
        plan.source["model"] = paths.name(paths.path(model.stored_at or named or ""))
    files = data.table or data.images or data.audio or data.text or data.series or ""
    plan.source["data"] = paths.name(paths.path(files))
    return plan, device if built.has_layers else "cpu"

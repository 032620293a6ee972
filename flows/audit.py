"""The one path that every audit takes: prepare, extract, judge use, fit, study and tabulate."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from carscope.cases.request import needs_layers
from carscope.config.params import SharedParams
from carscope.flows.plan import AuditPlan, Extraction, PreparedAudit
from carscope.gates.judging import GATED_STUDIES
from carscope.storage.store import Ref
from carscope.tasks.extract import extract
from carscope.tasks.fit import Densities, LayerProbes, export_probes, fit_probes, tune_densities
from carscope.tasks.gate import check_gates
from carscope.tasks.products import with_products
from carscope.tasks.report import drawing_code, report
from carscope.tasks.runtime.caching import Run
from carscope.tasks.stored.files import LOGITS, NOTES, StoredActivations, shard_names
from carscope.tasks.study import StudyInputs, run_study
from carscope.tasks.tabulate import tabulate


@dataclass(frozen=True)
class AuditOutputs:
    """All of a run's results but the report, which a notebook draws only when it is wanted."""

    prepared: PreparedAudit
    files: Ref
    background: Ref  # what the report says of the model and the examples
    findings: Mapping[str, Ref]
    notes: list[str]

    @property
    def description(self) -> dict[str, Any]:
        return {**self.prepared.about, **self.prepared.for_manifest}

    def report(self, run: Run) -> Ref:
        about = {**self.prepared.about, **self.prepared.for_report}
        return report(
            run, "report", about, self.background, self.findings, self.notes, drawing_code()
        )


def run_audit(run: Run, plan: AuditPlan) -> AuditOutputs:
    prepared, params = plan.prepare(run), plan.params
    inputs, layers = prepared.inputs, params.layers if needs_layers(plan.studies) else ()

    def extracted(part: Extraction | None, layers: tuple[str, ...]) -> list[Ref]:
        assert inputs.model
        return (
            [extract(run, part.name, inputs.model, part.examples, part.rows, layers)]
            if part
            else []
        )

    # In parts, so that a new concept does not send the audited examples through again.
    (scored,) = extracted(prepared.scored, layers)
    background = prepared.summarise(scored.only(*shard_names(scored, LOGITS)))
    parts = [*extracted(prepared.concept_examples, layers), scored]

    findings: dict[str, Ref] = {}
    if "verdicts" in plan.studies:
        outputs = StoredActivations([*parts, *extracted(prepared.more_compared, ())]).outputs()
        findings["verdicts"] = run_study(run, "verdicts", replace(inputs, outputs=outputs), params)
    saved = Ref({})
    if layers:
        inputs = replace(inputs, verdicts=findings.get("verdicts"), budget=run.budget)
        inputs, tuned, saved = _with_probes(run, inputs, StoredActivations(parts), params)
        background |= tuned
    rest = [study for study in plan.studies if study not in findings]
    findings |= run.each(lambda study: run_study(run, study, inputs, params), rest)
    findings = {study: findings[study] for study in plan.studies}
    if plan.gates:
        needed = [findings[study] for study in GATED_STUDIES if study in findings]
        findings = {"gates": check_gates(run, "check the gates", plan.gates, needed), **findings}

    files = tabulate(run, "tabulate", background, findings) | saved.without(NOTES) | prepared.saved
    noted = [ref for ref in (background, saved, *findings.values()) if NOTES in ref.files]
    notes = [note for ref in noted for note in run.store.read(ref, NOTES)]
    return AuditOutputs(prepared, files, background, findings, notes)


def _with_probes(
    run: Run, inputs: StudyInputs, extracted: StoredActivations, params: SharedParams
) -> tuple[StudyInputs, Ref, Ref]:
    """The inputs with fitted probes, the trials of their densities, and the probes to save."""
    sets, seed = inputs.sets, params.seed
    assert sets
    activations = with_products(run, extracted, sets)

    def fit_at(layer: str) -> LayerProbes:
        own, tuning = activations.at(layer), params.tuning if params.tuning.enabled else None
        fitted = fit_probes(run, f"fit {layer}", own, sets, params.car, params.cav, tuning, seed)
        return LayerProbes(fitted, own)

    probes = run.each(fit_at, params.layers)
    deepest = probes[params.layers[-1]]
    tuned = tune_densities(run, "tune densities", deepest, params.density.trials, seed)
    densities = Densities(deepest, tuned)
    saved = export_probes(run, "export probes", probes, densities, sets)
    return (
        replace(inputs, activations=activations, probes=probes, densities=densities),
        tuned,
        saved,
    )

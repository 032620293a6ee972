"""The one path that every audit takes: prepare, extract, fit, study, judge and tabulate."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from carscope.flows.plan import AuditPlan, PreparedAudit
from carscope.storage.store import Ref
from carscope.tasks.extract import extract
from carscope.tasks.fit import Densities, LayerProbes, export_probes, fit_probes, tune_densities
from carscope.tasks.gate import check_gates
from carscope.tasks.products import with_products
from carscope.tasks.report import drawing_code, report
from carscope.tasks.runtime.caching import Run
from carscope.tasks.stored.files import LOGITS, NOTES, StoredActivations, shard_names
from carscope.tasks.study import run_study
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
    model, sets, seed = prepared.inputs.model, prepared.inputs.sets, params.seed
    assert model and sets  # noqa: PT018

    # In two parts, so that a new concept does not send the audited examples through again.
    name, examples, rows = prepared.scored
    parts = [extract(run, name, model, examples, rows, params.layers)]
    background = prepared.summarise(parts[0].only(*shard_names(parts[0], LOGITS)))
    if prepared.concept_examples:
        name, examples, rows = prepared.concept_examples
        parts.insert(0, extract(run, name, model, examples, rows, params.layers))
    activations = with_products(run, StoredActivations(parts), sets)

    def fit_at(layer: str) -> LayerProbes:
        own, tuning = activations.at(layer), params.tuning if params.tuning.enabled else None
        fitted = fit_probes(run, f"fit {layer}", own, sets, params.car, params.cav, tuning, seed)
        return LayerProbes(fitted, own)

    probes = run.each(fit_at, params.layers)
    deepest = probes[params.layers[-1]]
    tuned = tune_densities(run, "tune densities", deepest, params.density.trials, seed)
    densities = Densities(deepest, tuned)
    saved = export_probes(run, "export probes", probes, densities, sets)

    inputs = replace(
        prepared.inputs,
        activations=activations,
        probes=probes,
        densities=densities,
        budget=run.budget,
    )
    findings = run.each(lambda study: run_study(run, study, inputs, params), plan.studies)
    if plan.gates:
        needed = [findings[study] for study in dict.fromkeys(gate.study for gate in plan.gates)]
        findings = {"gates": check_gates(run, "check the gates", plan.gates, needed), **findings}

    background |= tuned
    files = tabulate(run, "tabulate", background, findings) | saved.without(NOTES) | prepared.saved
    notes = [
        n for ref in (background, saved, *findings.values()) for n in run.store.read(ref, NOTES)
    ]
    return AuditOutputs(prepared, files, background, findings, notes)

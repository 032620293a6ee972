"""The one path that every audit takes: prepare, extract, judge use, fit, study and tabulate."""

from collections.abc import Mapping
from dataclasses import replace

import pandas as pd

from carscope.config.params import SharedParams
from carscope.config.studies import needs_layers
from carscope.errors import CarscopeError, first_line
from carscope.flows.plan import AuditPlan, Extraction, FlowOutputs, PreparedAudit
from carscope.gates.judging import GATED_STUDIES
from carscope.storage.store import Ref
from carscope.studies.shared.allowance import Allowance
from carscope.tasks.extract import extract
from carscope.tasks.fit import Densities, LayerProbes, export_probes, fit_probes, tune_densities
from carscope.tasks.gate import check_gates
from carscope.tasks.products import with_products
from carscope.tasks.runtime.caching import Run
from carscope.tasks.stored.files import LOGITS, NOTES, StoredActivations, shard_names
from carscope.tasks.study import StudyInputs, run_study
from carscope.tasks.tabulate import tabulate
from carscope.util import progress
from carscope.util.wording import listed, printable, redacted, verdict_lines

BEFORE_USAGE = {"verdicts", "accuracy"}  # the studies that it builds on
INTERRUPTED = "The audit was interrupted before it finished."


def run_audit(run: Run, plan: AuditPlan, *, keep_if_interrupted: bool = False) -> FlowOutputs:
    """With ``keep_if_interrupted``, Ctrl-C after the verdicts ends it with what is known."""
    prepared, params = plan.prepare(run), plan.params
    inputs, layers = prepared.inputs, params.layers if needs_layers(plan.studies) else ()

    # In parts, so that a new concept does not send the audited examples through again.
    scored, background = run_scored(run, prepared, layers)
    parts = [*extracted(run, prepared, prepared.concept_examples, layers), scored]

    by_study: dict[str, Ref] = {}
    errors: dict[str, Exception] = {}
    saved = Ref({})

    def settle(study: str) -> None:
        """One study's failure must not cost the others their results."""
        if study in by_study or study in errors or (study == "usage" and BEFORE_USAGE & {*errors}):
            return
        try:
            by_study[study] = run_study(run, study, inputs, params)
        except Exception as error:
            if isinstance(error, OSError) or not run.is_steps_own(error):
                raise
            errors[study] = error

    try:
        if "verdicts" in plan.studies:
            more = extracted(run, prepared, prepared.more_compared, ())
            inputs = replace(inputs, outputs=StoredActivations([*parts, *more]).outputs())
            settle("verdicts")
            if (verdicts := by_study.get("verdicts")) and len(plan.studies) > 1:
                _announce(table := run.store.read(verdicts, "verdicts.parquet"))
                if count := prepared.heavy_pass:
                    effects = run.store.read(verdicts, "effects.parquet")
                    inputs = replace(inputs, allowance=Allowance.after(table, effects, count))
        if layers:
            inputs = replace(inputs, verdicts=by_study.get("verdicts"), budget=run.budget)
            inputs, tuned, saved = _with_probes(run, inputs, StoredActivations(parts), params)
            background |= tuned
        if "usage" in plan.studies:
            settle("accuracy")
            inputs = replace(inputs, accuracy=by_study.get("accuracy"))
        run.each(settle, plan.studies)
    except KeyboardInterrupt:
        if not (keep_if_interrupted and by_study.get("verdicts")):
            raise
        errors = dict.fromkeys({*plan.studies} - {*by_study}, CarscopeError(INTERRUPTED)) | errors
    findings = {study: ref for study in plan.studies if (ref := by_study.get(study))}
    if not findings:
        raise next(iter(errors.values()))
    failed = {
        study: _reason(errors[study]) for study in (*plan.studies, *errors) if study in errors
    }
    if plan.gates:
        needed = [findings[study] for study in GATED_STUDIES if study in findings]
        findings = {"gates": check_gates(run, "check the gates", plan.gates, needed), **findings}

    return concluded(run, prepared, background, findings, saved | prepared.saved, failed)


def run_scored(run: Run, prepared: PreparedAudit, layers: tuple[str, ...]) -> tuple[Ref, Ref]:
    """The audited examples' activations and logits, and the summary of the model."""
    (scored,) = extracted(run, prepared, prepared.scored, layers)
    return scored, prepared.summarise(scored.only(*shard_names(scored, LOGITS)))


def extracted(
    run: Run, prepared: PreparedAudit, part: Extraction | None, layers: tuple[str, ...]
) -> list[Ref]:
    if part is None:
        return []
    given = prepared.inputs.model, part.examples, part.rows, layers, prepared.sharing
    return [part.done or extract(run, part.name, *given)]


def concluded(
    run: Run,
    prepared: PreparedAudit,
    background: Ref,
    findings: Mapping[str, Ref],
    saved: Ref,
    failed: Mapping[str, str],
) -> FlowOutputs:
    """``saved`` holds the output folder's files other than tables, and any notes on them."""
    files = tabulate(run, "tabulate", background, findings) | saved.without(NOTES)
    noted = [ref for ref in (background, saved, *findings.values()) if NOTES in ref.files]
    notes = [note for ref in noted for note in run.store.read(ref, NOTES)]
    return FlowOutputs(
        prepared, files, background, findings, [*failure_notes(failed), *notes], failed
    )


def failure_notes(failed: Mapping[str, str]) -> list[str]:
    left = [study for study, reason in failed.items() if reason == INTERRUPTED]
    notes = [f"The {name} study failed. {failed[name]}" for name in failed if name not in left]
    return notes + [f"The audit was interrupted, so it lacks {listed(left, 20)}."] * bool(left)


def _announce(verdicts: pd.DataFrame) -> None:
    lines = map(printable, verdict_lines(verdicts.to_dict("records")))
    progress.display().note("\n  ".join(["Verdicts, ahead of the other studies:", *lines]))


def _reason(error: Exception) -> str:
    ours = isinstance(error, CarscopeError)
    return redacted(str(error) if ours else f"{type(error).__name__}: {first_line(error)}.")


def _with_probes(
    run: Run, inputs: StudyInputs, stored: StoredActivations, params: SharedParams
) -> tuple[StudyInputs, Ref, Ref]:
    """The inputs with fitted probes, the trials of their densities, and the probes to save."""
    sets, seed = inputs.sets, params.seed
    activations = with_products(run, stored, sets)

    def fit_at(layer: str) -> LayerProbes:
        at_layer, tuning = activations.at(layer), params.tuning if params.tuning.enabled else None
        fitted = fit_probes(
            run, f"fit {layer}", at_layer, sets, params.car, params.cav, tuning, seed
        )
        return LayerProbes(fitted, at_layer)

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

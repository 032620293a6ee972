"""What every audit does once it has activations: fit, study and tabulate."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from carscope.gates import Gate
from carscope.params import SharedParams
from carscope.storage.store import Ref
from carscope.tasks.cached import Run
from carscope.tasks.fit import Densities, LayerProbes, export_probes, fit_probes, tune_densities
from carscope.tasks.gate import check_gates
from carscope.tasks.products import with_products
from carscope.tasks.report import drawing_code, report
from carscope.tasks.stored import NOTES
from carscope.tasks.study import run_study
from carscope.tasks.tabulate import tabulate


@dataclass(frozen=True)
class Analysis:
    """All of a run's results but the report, which a notebook draws only when it is wanted."""

    files: Ref
    background: Ref
    findings: Mapping[str, Ref]
    exported: Ref  # for its notes on the probes

    def report(self, run: Run, about: Mapping[str, Any]) -> Ref:
        return report(
            run, "report", about, self.background, self.findings, self.notes(run), drawing_code()
        )

    def notes(self, run: Run) -> list[str]:
        return [
            note
            for ref in (self.background, self.exported, *self.findings.values())
            for note in run.store.read(ref, NOTES)
        ]


def analyse(
    run: Run,
    inputs: Mapping[str, Any],
    fitting: Sequence[Ref],
    background: Ref,
    studies: Sequence[str],
    params: SharedParams,
    gates: Sequence[Gate] = (),
) -> Analysis:
    """``inputs`` is what studies may ask for, less the probes. ``background`` is the report's.

    ``fitting`` are those parts of the activations that hold the concept sets.
    """
    sets, seed = inputs["sets"], params.seed
    everything = with_products(run, inputs["activations"], sets)
    fit = replace(everything, parts=fitting)
    tuning = params.tuning if params.tuning.enabled else None

    def fit_at(layer: str) -> LayerProbes:
        own = fit.at(layer)
        fitted = fit_probes(run, f"fit {layer}", own, sets, params.car, params.cav, tuning, seed)
        return LayerProbes(fitted, own)

    probes = run.each(fit_at, params.layers)
    deepest = probes[params.layers[-1]]
    tuned = tune_densities(run, "tune densities", deepest, params.density.trials, seed)
    densities = Densities(deepest, tuned)
    saved = export_probes(run, "export probes", probes, densities, sets)

    derived = {
        "activations": everything,
        "fit_activations": fit,
        "probes": probes,
        "densities": densities,
    }
    findings = run.each(lambda name: run_study(run, name, {**inputs, **derived}, params), studies)
    if gates:
        needed = [findings[name] for name in dict.fromkeys(gate.study for gate in gates)]
        findings = {"gates": check_gates(run, "check the gates", gates, needed), **findings}
    background |= tuned
    files = tabulate(run, "tabulate", background, findings) | saved.without(NOTES)
    return Analysis(files, background, findings, saved.only(NOTES))

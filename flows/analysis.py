"""What every audit does once it has activations: fit, study and tabulate."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from carscope.params import SharedParams
from carscope.storage.store import Ref
from carscope.tasks.cached import Run
from carscope.tasks.fit import Densities, LayerProbes, export_probes, fit_probes, tune_densities
from carscope.tasks.report import drawing_code, report
from carscope.tasks.stored import at_layer, load_notes
from carscope.tasks.study import run_study
from carscope.tasks.tabulate import tabulate


@dataclass(frozen=True)
class Analysis:
    """All of a run's results but the report, which a notebook draws only when it is wanted."""

    files: Ref
    background: Ref
    findings: Mapping[str, Ref]

    def report(self, run: Run, about: Mapping[str, Any]) -> Ref:
        return report(run, "report", about, self.background, self.findings, drawing_code())

    def notes(self, run: Run) -> list[str]:
        return load_notes(run.store, self.background, self.findings)


def analyse(
    run: Run,
    inputs: Mapping[str, Any],
    background: Ref,
    studies: Sequence[str],
    params: SharedParams,
) -> Analysis:
    """``inputs`` is what studies may ask for, less the probes. ``background`` is the report's."""
    sets, seed = inputs["sets"], params.seed
    probes, tuning = {}, params.tuning if params.tuning.enabled else None
    for layer in params.layers:
        activations = at_layer(inputs["fit_activations"], layer)
        fitted = fit_probes(
            run, f"fit {layer}", activations, sets, params.car, params.cav, tuning, seed
        )
        probes[layer] = LayerProbes(fitted, activations)
    deepest = probes[params.layers[-1]]
    tuned = tune_densities(run, "tune densities", deepest, params.density.trials, seed)
    densities = Densities(deepest, tuned)
    saved = export_probes(run, "export probes", probes, densities, sets)

    available = {**inputs, "probes": probes, "densities": densities}
    findings = {name: run_study(run, name, available, params) for name in studies}
    background |= tuned
    return Analysis(tabulate(run, "tabulate", background, findings) | saved, background, findings)

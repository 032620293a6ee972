"""Run a built-in case: prepare, train, cache activations, fit, study, report."""

from pathlib import Path
from typing import Any

from prefect import flow

from carscope.cases._case import case_module, find_case
from carscope.devices import choose_device
from carscope.discovery import Code
from carscope.request import Request
from carscope.storage.store import Store
from carscope.tasks.cached import Run
from carscope.tasks.draw import draw_sets
from carscope.tasks.extract import extract
from carscope.tasks.fit import Densities, LayerProbes, export_probes, fit_probes, tune_densities
from carscope.tasks.prepare import prepare
from carscope.tasks.publish import describe, introduce, publish
from carscope.tasks.report import drawing_code, report
from carscope.tasks.stored import (
    EXAMPLES,
    FIT_ROWS,
    NOTES,
    SETS,
    TEST_ROWS,
    TRUTH,
    WEIGHTS,
    Model,
    at_layer,
)
from carscope.tasks.study import run_study
from carscope.tasks.train import train
from carscope.tracking.location import Tracking


@flow(
    name="carscope-run",
    flow_run_name="{request.case}-{request.params.profile}-seed{request.params.seed}",
    validate_parameters=False,
    persist_result=False,
)
def run_case(request: Request, home: Path, out: Path) -> dict[str, Any]:
    """Returns the manifest of the output folder."""
    params, seed, layers = request.params, request.params.seed, request.params.layers
    run = Run(Store.in_home(home), choose_device(params.device), home / "prefect" / "results")
    case, network = Code(f"{case_module(request.case)}:CASE"), find_case(request.case).network

    data = prepare(run, "prepare", case, request.sources, params.train.validation_fraction, seed)
    examples = data.only(*EXAMPLES)

    trained = train(run, "train", network, examples, params.train, seed)
    model = Model(network, trained.only(WEIGHTS))

    drawn = draw_sets(run, "draw concept sets", data, params.concepts, seed)
    sets = drawn.only(SETS)
    fit = extract(run, "activations (concept sets)", model, examples, drawn.only(FIT_ROWS), layers)
    test = extract(run, "activations (test split)", model, examples, drawn.only(TEST_ROWS), layers)

    probes = {}
    for layer in layers:
        activations = at_layer(fit, layer)
        fitted = fit_probes(run, f"fit {layer}", activations, sets, params.car, params.cav, seed)
        probes[layer] = LayerProbes(fitted, activations)
    deepest = probes[layers[-1]]
    tuned = tune_densities(run, "tune densities", deepest, params.density.trials, seed)
    densities = Densities(deepest, tuned)
    saved = export_probes(run, "export probes", probes, densities, sets)

    inputs = {
        "model": model,
        "examples": examples,
        "truth": data.only(TRUTH),
        "sets": sets,
        "fit_activations": fit,
        "test_activations": test,
        "probes": probes,
        "densities": densities,
    }
    findings = {name: run_study(run, name, inputs, params) for name in request.studies}

    about = describe(request, examples, model.weights)
    background = examples | trained | drawn | tuned
    drawing = drawing_code()
    pages = report(run, "report", about | introduce(request), background, findings, drawing)
    files = pages | saved | model.weights
    upstream = [run.states[key] for key in files.origins]
    return publish(
        run, about, drawn.only(NOTES), files, out, Tracking.configured(home), wait_for=upstream
    )

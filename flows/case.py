"""Run a built-in case: prepare, train, cache activations, fit, study, report."""

from pathlib import Path
from typing import Any

from prefect import flow

from carscope.cases._case import case_module, find_case
from carscope.devices import choose_device
from carscope.discovery import Code
from carscope.flows.analysis import analyse
from carscope.request import Request
from carscope.tasks.draw import draw_sets
from carscope.tasks.extract import extract
from carscope.tasks.orchestrated import PrefectRun
from carscope.tasks.prepare import prepare
from carscope.tasks.publish import describe, introduce, published
from carscope.tasks.stored import (
    EXAMPLES,
    FIT_ROWS,
    NETWORK,
    ORIGIN,
    SETS,
    TEST_ROWS,
    TRUTH,
    WEIGHTS,
    Model,
    Training,
)
from carscope.tasks.train import train


@flow(
    name="carscope-run",
    flow_run_name="{request.case}-{request.params.profile}-seed{request.params.seed}",
    validate_parameters=False,
    persist_result=False,
)
def run_case(request: Request, home: Path, out: Path) -> dict[str, Any]:
    """Returns the manifest of the output folder."""
    params, seed, layers = request.params, request.params.seed, request.params.layers
    run = PrefectRun.in_home(home, choose_device(params.device))
    case, network = Code(f"{case_module(request.case)}:CASE"), find_case(request.case).network

    settings, validation = request.case_settings(), params.train.validation_fraction
    data = prepare(run, "prepare", case, request.sources, settings, validation, seed)
    examples = data.only(*EXAMPLES)

    recipe = Training(network, examples, params.train)
    trained = train(run, "train", recipe, seed)
    model = Model(network, trained.only(*(n for n in (WEIGHTS, NETWORK) if n in trained.files)))

    drawn = draw_sets(run, "draw concept sets", data, params.concepts, seed)
    fit = extract(run, "activations (concept sets)", model, examples, drawn.only(FIT_ROWS), layers)
    test = extract(run, "activations (test split)", model, examples, drawn.only(TEST_ROWS), layers)

    inputs = {
        "model": model,
        "pool": examples,
        "truth": data.only(TRUTH),
        "sets": drawn.only(SETS),
        "fit_activations": [fit],
        "test_activations": [test],
        "activations": [[fit], [test]],
        "recipe": recipe,
    }
    analysis = analyse(run, inputs, examples | trained | drawn, request.studies, params)

    origin = run.store.read(data, ORIGIN)
    about = describe(request, examples, model.weights, origin["marks"])
    introduction = introduce(request, origin, run.store.read(drawn, SETS)["concept"].unique())
    files = analysis.files | analysis.report(run, about | introduction) | model.weights
    return published(run, about, analysis.notes(run), files, home, out)

"""Run a built-in case: prepare, train, cache activations, fit, study, report."""

from pathlib import Path
from typing import Any

from prefect import flow

from carscope.cases._case import case_module, find_case
from carscope.devices import choose_device
from carscope.discovery import Code
from carscope.flows.analysis import analyse
from carscope.memory import Budget
from carscope.provenance import commit_of
from carscope.request import Request
from carscope.storage.store import Ref
from carscope.tasks.cached import Run
from carscope.tasks.draw import draw_sets
from carscope.tasks.extract import extract
from carscope.tasks.orchestrated import PrefectRun
from carscope.tasks.prepare import prepare
from carscope.tasks.publish import describe, introduce, published
from carscope.tasks.resources import plan_resources
from carscope.tasks.stored import (
    EXAMPLES,
    FIT_ROWS,
    HISTORY,
    ORIGIN,
    SCENERY,
    SETS,
    START,
    SUMMARY,
    TEST_ROWS,
    TRUTH,
    Extracted,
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
    params = request.params
    run = PrefectRun.in_home(home, choose_device(params.device), Budget(params.memory_gb))
    return published(run, *audit_case(run, request), commit_of(Path()), home, out)


def audit_case(run: Run, request: Request) -> tuple[dict[str, Any], list[str], Ref]:
    """The manifest's description of the run, its notes, and the output folder's files."""
    params, seed, layers = request.params, request.params.seed, request.params.layers
    case, definition = Code(f"{case_module(request.case)}:CASE"), find_case(request.case)

    settings, validation = request.case_settings(), params.train.validation_fraction
    data = prepare(run, "prepare", case, request.sources, settings, validation, seed)
    examples = data.only(*EXAMPLES)

    drawn = draw_sets(
        run, "draw concept sets", data.only(*EXAMPLES, TRUTH, ORIGIN), params.concepts, seed
    )
    recipe = Training(definition.network, examples, data.only(START), params.train)
    plan_resources(run, "check the disk", recipe, dict.fromkeys(layers), drawn)

    trained = train(run, "train", recipe, seed)
    model = Model(definition.network, trained.without(HISTORY).without(SUMMARY))
    fit = extract(run, "activations (concept sets)", model, examples, drawn.only(FIT_ROWS), layers)
    test = extract(run, "activations (test split)", model, examples, drawn.only(TEST_ROWS), layers)

    scenery = [name for name in data.files if name.startswith(SCENERY)]
    inputs = {
        "model": model,
        "pool": examples,
        "truth": data.only(TRUTH),
        "sets": drawn.only(SETS),
        "activations": Extracted([fit, test]),
        "recipe": recipe,
        "featured": definition.featured,
        "scenery": data.only(*scenery) if scenery else None,
    }
    analysis = analyse(run, inputs, [fit], examples | trained | drawn, request.studies, params)

    origin = run.store.read(data, ORIGIN)
    about = describe(request, examples, model.weights, origin["marks"])
    introduction = introduce(request, origin, run.store.read(drawn, SETS)["concept"].unique())
    files = analysis.files | analysis.report(run, about | introduction) | model.weights
    source = {"model": f"trained by the {request.case} case", "data": introduction["title"]}
    return about | {"title": introduction["title"], "source": source}, analysis.notes(run), files

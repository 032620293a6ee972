"""Audit a built-in case: prepare, train, cache activations, fit, study, report."""

from collections.abc import Iterable
from typing import Any

from carscope.cases._case import case_module, find_case
from carscope.discovery import Code
from carscope.flows.analysis import analyse
from carscope.request import Request
from carscope.storage.code_digest import versions
from carscope.storage.keys import key_of
from carscope.storage.store import Ref
from carscope.tasks.cached import Run
from carscope.tasks.draw import draw_sets
from carscope.tasks.extract import extract
from carscope.tasks.prepare import prepare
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
    WEIGHTS,
    Extracted,
    Model,
    Training,
)
from carscope.tasks.train import train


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


def describe(request: Request, examples: Ref, weights: Ref, marks: list[str]) -> dict[str, Any]:
    """What was asked for and what it ran on, for the report and the manifest."""
    weights_digest = weights.files[WEIGHTS]
    raw = {f"data/{role}": source.digest for role, source in request.sources.items()}
    return {
        "case": request.case,
        "marks": marks,
        "studies": list(request.studies),
        "command": request.command(),
        "parameters": request.parameters(),
        "digests": {**raw, "examples": key_of(examples), "weights": weights_digest},
        "versions": versions(),
    }


def introduce(request: Request, origin: dict[str, Any], concepts: Iterable[str]) -> dict[str, Any]:
    case = find_case(request.case)
    return {
        "title": origin["title"] or case.title,
        "credit": origin["credit"] or case.credit,
        "concepts": {name: case.concepts.get(name, "") for name in concepts},
    }

"""The plan for a built-in case: read its data, draw concept sets and train its model."""

import operator
from functools import reduce

from carscope.flows.audit import run_audit
from carscope.flows.plan import Extraction, FlowOutputs, PreparedAudit
from carscope.paper.case import case_module, find_case
from carscope.paper.request import Request
from carscope.storage.code_digest import versions
from carscope.storage.keys import key_of
from carscope.storage.store import Ref
from carscope.tasks.draw import draw_sets
from carscope.tasks.extract import Sharing, extract
from carscope.tasks.prepare import prepare
from carscope.tasks.resources import plan_resources
from carscope.tasks.runtime.caching import Run
from carscope.tasks.stored.files import (
    COMPARED,
    EXAMPLES,
    FIT_ROWS,
    HISTORY,
    MORE_ROWS,
    ORIGIN,
    PAIRS,
    ROWS,
    SCENERY,
    SETS,
    START,
    SUMMARY,
    TEST_ROWS,
    TRUTH,
    WEIGHTS,
    StoredActivations,
    StoredModel,
    StoredRecipe,
)
from carscope.tasks.study import StudyInputs
from carscope.tasks.train import ALL_LOGITS, Frozen, initialise, train
from carscope.util.discovery import Code


class CasePlan:
    gates = ()

    def __init__(self, request: Request) -> None:
        self.request, self.params, self.studies = request, request.params, request.studies
        self.run_name = f"{request.case}-{self.params.profile}-seed{self.params.seed}"

    def carry_out(self, run: Run) -> FlowOutputs:
        return run_audit(run, self)

    def prepare(self, run: Run) -> PreparedAudit:
        request, params, seed = self.request, self.params, self.params.seed
        code, case = Code(f"{case_module(request.case)}:CASE"), find_case(request.case)
        settings, validation = request.case_settings(), params.train.validation_fraction
        data = prepare(run, "prepare", code, request.sources, settings, validation, seed)
        examples, labelled = data.only(*EXAMPLES), data.only(*EXAMPLES, TRUTH, ORIGIN, PAIRS)
        drawn = draw_sets(run, "draw concept sets", labelled, params.concepts, seed)
        recipe = StoredRecipe(case.network, examples, data.only(START), params.train)
        plan_resources(run, "check the disk", recipe, dict.fromkeys(params.layers), drawn)
        sharing = Sharing(is_heavy=bool(run.store.read(data, "examples.json")["side"]))
        trained, done = self._trained(run, recipe, case.last_frozen(params), sharing)
        weights = trained.without(HISTORY).without(SUMMARY)

        scenery = [name for name in data.files if name.startswith(SCENERY)]
        inputs = StudyInputs(
            StoredModel(case.network, weights),
            examples,
            data.only(TRUTH),
            drawn.only(SETS),
            drawn.only(COMPARED),
            recipe=recipe,
            scenery=data.only(*scenery) if scenery else None,
            featured=case.featured,
        )
        origin, raw = run.store.read(data, ORIGIN), request.sources.items()
        digests = {f"data/{role}": source.digest for role, source in raw}
        about = {
            "case": request.case,
            "title": origin["title"] or case.title,
            "marks": origin["marks"],
            "studies": list(request.studies),
            "command": request.command(),
            "parameters": request.parameters(),
            "digests": digests | {"examples": key_of(examples), "weights": weights.files[WEIGHTS]},
            "versions": versions(),
        }
        concepts = {n: case.concepts.get(n, "") for n in run.store.read(drawn, SETS)["concept"]}
        more = Extraction("outputs (pairs)", examples, drawn.only(MORE_ROWS), done)
        return PreparedAudit(
            inputs,
            Extraction("activations (test split)", examples, drawn.only(TEST_ROWS), done),
            Extraction("activations (concept sets)", examples, drawn.only(FIT_ROWS), done),
            more if len(run.store.read(drawn, MORE_ROWS)) else None,
            lambda logits: examples | trained | drawn.without(COMPARED),
            about,
            {"credit": origin["credit"] or case.credit, "concepts": concepts},
            {"source": {"model": f"trained by the {request.case} case", "data": about["title"]}},
            saved=weights,
            sharing=sharing,
        )

    def _trained(
        self, run: Run, recipe: StoredRecipe, last_frozen: str, sharing: Sharing
    ) -> tuple[Ref, Ref | None]:
        """Train the model. A frozen part is run once, which also gives all the activations."""
        seed, layers = self.params.seed, self.params.layers
        if not last_frozen:
            return train(run, "train", recipe, None, seed), None
        start = initialise(run, "initialise", recipe, seed)
        untrained, read = start.without(ROWS), (*dict.fromkeys([*layers, last_frozen]),)
        given = StoredModel(recipe.network, untrained), recipe.examples, start.only(ROWS)
        every = StoredActivations(
            [extract(run, "activations (frozen part)", *given, read, sharing)]
        )
        trained = train(run, "train", recipe, Frozen(untrained, every.at(last_frozen)), seed)
        done = reduce(operator.or_, (every.at(layer).parts[0] for layer in layers))
        return trained.without(ALL_LOGITS), done | trained.only(ALL_LOGITS)

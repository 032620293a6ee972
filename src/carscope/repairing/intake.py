"""Checking a model, its examples and its concepts for a repair."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from carscope.concepts.definition import Definition
from carscope.config.params import AuditParams
from carscope.edits.tables import with_its_column
from carscope.errors import InputError, unknown
from carscope.examples.base import Examples
from carscope.examples.problems import Problems
from carscope.intake.audit import (
    MORE_EXAMPLES,
    WITH_LAYERS,
    CheckedAudit,
    Intake,
    require_concepts,
    with_default_examples,
)
from carscope.models.base import Model
from carscope.models.layers.tap import Network, head_input
from carscope.repairing.eligibility import why_not_repairable
from carscope.repairing.trials import Removal, RepairRows, repair_rows
from carscope.repairing.weights import require_own_copy, trace
from carscope.util import progress

REFITTED_EXAMPLES = 100_000  # by default, as an estimator's refit learns from nothing else


@dataclass(frozen=True, eq=False)
class CheckedRepair:
    audit: CheckedAudit
    concepts: Sequence[str]  # those to remove. The audit's others are only watched
    rows: RepairRows
    modules: Sequence[str] = ()  # a network's that have weights, in the order they run
    head: str | None = None  # the last of them, if it is one linear layer


def check_for_repair(
    model: Model,
    data: Examples,
    concepts: Mapping[str, Definition],
    params: AuditParams,
    problems: Problems,
    removal: Removal,
) -> CheckedRepair:
    require_concepts(concepts, "repair")
    for name in (name for name in removal.concepts if name not in concepts):
        raise unknown("concept", name, concepts)
    concepts = {**concepts, **{n: with_its_column(n, concepts[n], data) for n in removal.concepts}}
    params = with_default_examples(params, MORE_EXAMPLES if model.has_layers else REFITTED_EXAMPLES)
    if params.examples != "all" and params.examples < len(data):
        progress.display().note(
            f"The repair is fitted on {params.examples:,} of the {len(data):,} examples. Set the "
            "parameter 'examples' to all to use them all."
        )
    are_known = all(concept.is_known_for_all(data) for concept in concepts.values())
    intake = Intake(
        model, data, concepts, params, problems, ("verdicts",) if are_known else WITH_LAYERS
    )
    is_any_left = {*removal.concepts} & {*intake.rows}
    rows = repair_rows(intake, removal, params.seed) if is_any_left else None
    audit = intake.finish()
    if (reason := why_not_repairable(audit)) or rows is None:
        raise InputError(reason or " ".join(problems.skipped.values()))
    if not isinstance(network := audit.model, Network):
        return CheckedRepair(audit, removal.concepts, rows)
    modules, head = trace(network, audit.dataset.inputs)
    require_own_copy(network, audit.dataset.inputs)
    if head is not None:
        layer, about = head_input(head), audit.about_model
        width = network.original.get_submodule(head).in_features
        audit = audit.at_layers(
            about["pooling"] | {layer: "none"}, about["widths"] | {layer: width}
        )
    elif params.repair.method == "head":
        raise InputError("The model does not end in one nn.Linear. Set repair.method to finetune.")
    return CheckedRepair(audit, removal.concepts, rows, modules, head)

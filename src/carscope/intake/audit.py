"""Checking a model, its data and its concepts against each other, before any long computation."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd

from carscope.concepts.concept import Data, Definition
from carscope.concepts.sampling import Candidates, choose_scored, choose_sets
from carscope.concepts.sides import Sides, comparison_table
from carscope.concepts.truth import truth_of
from carscope.config.params import Action, AuditParams
from carscope.config.studies import needs_layers
from carscope.effects.label_role import Premise
from carscope.errors import InputError
from carscope.examples.dataset import AuditDataset
from carscope.examples.problems import Problems
from carscope.examples.registry import ExampleRegistry
from carscope.intake import labels as labelling
from carscope.intake.settling import labels_of, layer_widths, settled_network, with_head
from carscope.models.decisions import decides, reading_remarks
from carscope.models.features import has_regions
from carscope.models.identity import definition_digest
from carscope.models.kinds import Adapted
from carscope.models.layers.tap import Network
from carscope.models.processors import TextCollator
from carscope.models.unseen import naming_unseen, unseen_by_model
from carscope.outputs.kinds import OutputKind
from carscope.repairing.trials import Removal, RepairRows, repair_rows
from carscope.util import progress
from carscope.util.arrays import Array
from carscope.util.wording import listed

# A scan and a repair split their examples, and an estimator's refit learns from nothing else.
MORE_EXAMPLES, REFITTED_EXAMPLES = 5000, 100_000
WITH_LAYERS = ("verdicts", "accuracy")
WITHOUT_LAYERS = ("verdicts", "accuracy", "significance", "global", "kernels", "overlap", "tuning")


@dataclass(frozen=True, eq=False)
class CheckedAudit:
    network: Network
    dataset: AuditDataset
    truth: pd.DataFrame  # by row and concept: 1, 0 or NaN
    sets: pd.DataFrame
    compared: pd.DataFrame  # the examples behind each verdict
    causes_label: Mapping[str, Premise]
    meanings: Mapping[str, str]
    params: AuditParams  # with the layers settled
    problems: Problems
    about_model: Mapping[str, Any]
    studies: tuple[str, ...]  # those that apply
    for_repair: RepairRows | None
    definition: str  # a digest of the model's code and settings, from before any pass

    def digest(self, rows: Array) -> str:
        listing = "".join(f"{row}{self.dataset.digests[row]}" for row in rows)
        return hashlib.sha256(listing.encode()).hexdigest()

    def at_layers(self, pooling: Mapping[str, str], widths: Mapping[str, int]) -> "CheckedAudit":
        return replace(
            self,
            network=replace(self.network, pooling=pooling),
            params=self.params.model_copy(update={"layers": tuple(pooling)}),
            about_model={**self.about_model, "pooling": dict(pooling), "widths": dict(widths)},
        )


def prepare(
    model: Adapted,
    data: Data,
    concepts: Mapping[str, Definition],
    params: AuditParams,
    problems: Problems,
    studies: Sequence[str],
    action: Action = Action.AUDIT,
    removal: Removal | None = None,
) -> CheckedAudit:
    """A scan and a repair have no ``studies``. They read layers if they need to."""
    definition = definition_digest(model.module)
    if action is not Action.AUDIT and "examples" not in params.model_fields_set:
        count = REFITTED_EXAMPLES if removal and model.predictor else MORE_EXAMPLES
        params = params.model_copy(update={"examples": count})
    if action is Action.SCAN:
        studies = ("verdicts",) if model.predictor else WITH_LAYERS
    elif not concepts:
        raise InputError(f"There is no concept to {action}. Give one, or let a scan find some.")
    elif action is Action.REPAIR:
        studies = (
            WITH_LAYERS if any(_needs_region(c, data) for c in concepts.values()) else ("verdicts",)
        )
    registry = ExampleRegistry(data, problems)
    scored = choose_scored(registry, params)
    if removal and params.examples != "all" and params.examples < data.source.length:
        progress.display().note(
            f"The repair is fitted on {params.examples:,} of the {data.source.length:,} examples. "
            "Set the parameter 'examples' to all to use them all."
        )
    # A mistake about the model should show before the concepts' files are read.
    studies = _applicable(model, registry, studies)
    with naming_unseen(model, registry):
        network, outputs = settled_network(model, registry, params, needs_layers(studies))
    settings, predictor = model.settings, model.predictor
    sets, candidates = choose_sets(registry, concepts, params, studies)
    for_repair = None
    if removal and {*removal.concepts} & {*candidates}:
        for_repair = repair_rows(registry, removal, candidates, scored, params.seed)
    if decides(network):  # on the concepts' examples too
        with naming_unseen(model, registry):
            network, outputs = with_head(network, model, registry, compared=True)
    assert network.head
    kind = network.kind
    labels = labels_of(model, registry, kind, outputs)
    dataset = AuditDataset(
        registry.inputs(),
        scored,
        labels.classes,
        labels.matrix,
        registry.groups(),
        digests=registry.digests,
        owners=registry.owners,
    )
    layers = tuple(network.pooling)
    widths = layer_widths(network, dataset.inputs)
    _note_labels(dataset, labels, kind, problems)
    _note_cut_texts(model, dataset, problems)
    problems.remarks += reading_remarks(network, labels.classes)
    problems.remarks += unseen_by_model(model, registry)
    truth = pd.DataFrame(
        {name: truth_of(registry, found, scored) for name, found in candidates.items()}
    )
    about = {
        "architecture": model.name,
        "task": kind.name,
        "output": network.head.output,
        "classes": list(labels.classes),
        "order_assumed": labels.order_assumed,
        "pooling": dict(network.pooling),
        "widths": widths,
        "batch_size": network.batch_size,
        "sequence_first": dataset.inputs.batch([0]).sequence_first,
    }
    if predictor:
        about["scales"] = predictor.collator.scales
    if settings.choices or settings.token:
        about |= {
            "choices": settings.choices and [*settings.choices],
            "chat": settings.chat,
            "token": [*settings.token],
        }
    return CheckedAudit(
        network,
        dataset,
        truth,
        sets,
        comparison_table(_compared(registry, c, truth[name]) for name, c in candidates.items()),
        {name: concepts[name].causes_label for name in candidates},
        {name: concepts[name].meaning for name in candidates},
        params.model_copy(update={"layers": layers}),
        problems,
        about,
        tuple(studies),
        for_repair,
        definition,
    )


def _needs_region(concept: Definition, data: Data) -> bool:
    """Whether it leaves open which of the examples have it."""
    sides = [
        own for own in (concept.positives, concept.negatives) if own and own.source is data.source
    ]
    return (
        not (concept.paired or concept.values)
        and sum(len(own.index) for own in sides) < data.source.length
    )


def _applicable(model: Adapted, registry: ExampleRegistry, studies: Sequence[str]) -> Sequence[str]:
    """A predictor has no layers and no gradients. Its regions are fitted on its inputs."""
    registry.problems.remarks += model.remarks
    if not (given := registry.inputs().batch([0]).given):
        return studies
    possible = WITHOUT_LAYERS if has_regions(given.examples) else WITHOUT_LAYERS[:1]
    kept = [study for study in studies if study in possible]
    if not kept:
        raise InputError(f"This model has no layers to read. Its studies are {listed(possible)}.")
    if left_out := [study for study in studies if study not in kept]:
        regions = "regions are fitted on its inputs, and " * needs_layers(kept)
        registry.problems.remarks.append(
            f"The model has no layers to read, so {regions}these are left out: "
            f"{listed([*left_out, *['TCAV'] * ('global' in kept)], most=20)}."
        )
    return kept


def _note_labels(
    dataset: AuditDataset, labels: labelling.Labels, kind: OutputKind, problems: Problems
) -> None:
    if not dataset.labelled:
        stand_in = (
            ", and its predictions stand in for them in scores by class" if kind.has_classes else ""
        )
        problems.remarks.append(f"There are no labels. The model's task is {kind.name}{stand_in}.")
        return
    for row in dataset.scored[np.isnan(dataset.labels[dataset.scored]).all(axis=1)]:
        problems.add("unlabelled", dataset.inputs.name(row))
    if labels.order_assumed:
        problems.remarks.append(
            f"The model's outputs are taken to be the labels in sorted order: "
            f"{listed(labels.classes)}. The setting 'classes' says otherwise."
        )


def _note_cut_texts(model: Adapted, dataset: AuditDataset, problems: Problems) -> None:
    collator = model.predictor.preprocess if model.predictor else model.preprocess
    if not isinstance(collator, TextCollator):
        return
    inputs = dataset.inputs
    texts = {row: text for row in range(len(inputs)) if isinstance(text := inputs.raw(row), str)}
    for row in compress(texts, collator.are_cut([*texts.values()]) if texts else ()):
        problems.add(
            "cut", inputs.name(row), dataset.owners[row], f"to {collator.longest:,} tokens"
        )


def _compared(registry: ExampleRegistry, found: Candidates, truth: pd.Series) -> Sides:
    """A mask covers every audited example that was read, and not only those drawn from it."""
    name, concept = found.compared.concept, found.definition
    if concept.paired:
        return found.compared
    if concept.values:
        rows = {
            value: np.flatnonzero(np.isin(registry.data_rows, side.index))
            for value, side in concept.values.items()
        }
        return Sides.of_values(name, rows, paired=False)
    present = np.flatnonzero(truth == 1)
    absent = np.union1d(np.flatnonzero(truth == 0), found.compared.absent)
    return Sides(name, present, np.setdiff1d(absent, present), False)

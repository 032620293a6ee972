"""Checking a model, its examples and its concepts against each other, before any long work."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd

from carscope.concepts.definition import ConceptRows, Definition, Premise
from carscope.concepts.sampling import choose_sets
from carscope.concepts.sides import comparison_table
from carscope.config.params import AuditParams
from carscope.config.studies import needs_layers
from carscope.errors import InputError
from carscope.examples.base import Examples
from carscope.examples.dataset import AuditDataset
from carscope.examples.problems import Problems
from carscope.examples.registry import ExampleRegistry
from carscope.intake import labels as labelling
from carscope.intake.settling import layer_widths, settled, with_head
from carscope.models.base import Model
from carscope.models.features import has_regions
from carscope.models.layers.trial_passes import WIDEST_UNPOOLED, is_heavy
from carscope.models.processors import TextCollator, texts_in
from carscope.models.unseen import naming_unseen, unseen_by_model
from carscope.outputs.kinds import OutputKind
from carscope.util.arrays import Array
from carscope.util.wording import listed

MORE_EXAMPLES = 5000  # by default, for a scan or a repair, which split theirs
FEWER_PERMUTATIONS, FIRST_EDITS = 40, 1200  # for a heavy model; and two edits more for each example
WITH_LAYERS = ("verdicts", "accuracy")
WITHOUT_LAYERS = ("verdicts", "accuracy", "significance", "global", "kernels", "overlap", "tuning")


@dataclass(frozen=True, eq=False)
class CheckedAudit:
    model: Model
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
    definition: str  # a digest of the model's code and settings, from before any pass
    is_heavy: bool  # its passes take most of the time
    unread: Mapping[str, str] = field(default_factory=dict)  # an audit's layers that this run skips

    @property
    def saves_time(self) -> bool:
        return self.is_heavy and not self.params.thorough

    def digest(self, rows: Array) -> str:
        listing = "".join(f"{row}{self.dataset.digests[row]}" for row in rows)
        return hashlib.sha256(listing.encode()).hexdigest()

    def at_layers(self, pooling: Mapping[str, str], widths: Mapping[str, int]) -> "CheckedAudit":
        return replace(
            self,
            model=replace(self.model, pooling=pooling),
            params=self.params.model_copy(update={"layers": tuple(pooling)}),
            unread={
                layer: how
                for layer, how in self.model.pooling.items()
                if layer not in pooling and self.about_model["widths"][layer] <= WIDEST_UNPOOLED
            },
            about_model={**self.about_model, "pooling": dict(pooling), "widths": dict(widths)},
        )


class Intake:
    """Reads the examples and tries the model. More examples may be admitted until ``finish``."""

    def __init__(
        self,
        model: Model,
        data: Examples,
        concepts: Mapping[str, Definition],
        params: AuditParams,
        problems: Problems,
        studies: Sequence[str],
    ) -> None:
        self._definition, self._params, self.concepts = model.definition_digest(), params, concepts
        self.registry = registry = ExampleRegistry(data, problems)
        registry.admit_audited(
            len(data) if params.examples == "all" else params.examples, params.seed
        )
        # A mistake about the model should show before the concepts' files are read.
        self._studies = _applicable(model, registry, studies)
        with naming_unseen(model, registry):
            self._model, self._outputs = settled(
                model, registry, params, needs_layers(self._studies)
            )
        self.rows: dict[str, ConceptRows]
        self._sets, self.rows = choose_sets(registry, concepts, params, self._studies)

    def finish(self) -> CheckedAudit:
        registry, model, outputs = self.registry, self._model, self._outputs
        if model.kind.has_classes and model.decides:  # on the concepts' examples too
            with naming_unseen(model, registry):
                model, outputs = with_head(model, registry, compared=True)
        labels, problems = labelling.interpret(registry, model, outputs), registry.problems
        dataset = AuditDataset(
            registry.inputs(),
            registry.scored,
            labels.classes,
            labels.matrix,
            registry.groups(),
            digests=registry.digests,
            owners=registry.owners,
        )
        about = {
            "architecture": model.name,
            "task": model.kind.name,
            "output": model.head.output,
            "classes": list(labels.classes),
            "order_assumed": labels.order_assumed,
            "pooling": dict(model.pooling),
            "widths": layer_widths(model, dataset.inputs),
            "batch_size": model.batch_size,
            "sequence_first": model.has_layers and dataset.inputs.batch([0]).sequence_first,
            **model.saved_settings(),
        }
        _note_labels(dataset, labels, model.kind, problems)
        _note_cut_texts(model, dataset, problems)
        problems.remarks += [
            *model.reading_remarks(labels.classes),
            *unseen_by_model(model, registry),
        ]
        heavy = is_heavy(model, dataset.inputs)
        params = _rationed(self._params, len(dataset.scored), heavy and not self._params.thorough)
        kept = [(name, self.concepts[name], rows) for name, rows in self.rows.items()]
        return CheckedAudit(
            model,
            dataset,
            pd.DataFrame({name: concept.truth(registry, rows) for name, concept, rows in kept}),
            self._sets,
            comparison_table(concept.compared(registry, rows) for _, concept, rows in kept),
            {name: concept.causes_label for name, concept, _ in kept},
            {name: concept.meaning for name, concept, _ in kept},
            params.model_copy(update={"layers": tuple(model.pooling)}),
            problems,
            about,
            tuple(self._studies),
            self._definition,
            heavy,
        )


def require_concepts(concepts: Mapping[str, Definition], action: str) -> None:
    if not concepts:
        raise InputError(f"There is no concept to {action}. Give one, or let a scan find some.")


def with_default_examples(params: AuditParams, count: int) -> AuditParams:
    is_set = "examples" in params.model_fields_set
    return params if is_set else params.model_copy(update={"examples": count})


def _rationed(params: AuditParams, examples: int, saves: bool) -> AuditParams:
    """Lower the amounts that the user has not set, if the model's time is to be saved."""
    lower = {
        "significance": {"permutations": FEWER_PERMUTATIONS},
        "scan": {"edits": min(FIRST_EDITS + 2 * examples, params.scan.edits)},
    }
    for name, amounts in lower.items() if saves else ():
        if not (group := getattr(params, name)).model_fields_set & amounts.keys():
            params = params.model_copy(update={name: group.model_copy(update=amounts)})
    return params


def _applicable(model: Model, registry: ExampleRegistry, studies: Sequence[str]) -> Sequence[str]:
    """A predictor has no layers and no gradients. Its regions are fitted on its inputs."""
    registry.problems.remarks += model.remarks
    if model.has_layers:
        return studies
    has_features = has_regions(registry.inputs().take([0]).selected())
    possible = WITHOUT_LAYERS if has_features else WITHOUT_LAYERS[:1]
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


def _note_cut_texts(model: Model, dataset: AuditDataset, problems: Problems) -> None:
    collator = model.preprocess
    if not isinstance(collator, TextCollator):
        return
    inputs = dataset.inputs
    texts = {row: text for row in range(len(inputs)) if (text := texts_in(inputs.raw(row)))}
    for row in compress(texts, collator.are_cut([*texts.values()]) if texts else ()):
        problems.add(
            "cut", inputs.name(row), dataset.owners[row], f"to {collator.longest:,} tokens"
        )

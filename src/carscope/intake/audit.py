"""Checking a model, its data and its concepts against each other, before any long computation."""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import nn

from carscope.cases.request import needs_layers
from carscope.config.memory import Budget
from carscope.config.params import AuditParams
from carscope.data.comparisons import comparison_table
from carscope.data.dataset import AuditDataset
from carscope.errors import CarscopeError, InputError, first_line, unknown
from carscope.intake import labels as labelling
from carscope.intake.concepts import Data, Definition
from carscope.intake.problems import Problems
from carscope.intake.registry import ExampleRegistry
from carscope.intake.sampling import Candidates, choose_scored, choose_sets
from carscope.model import trial_passes
from carscope.model.activations import by_layer, widths_of
from carscope.model.head import Head, recognise
from carscope.model.inputs import Inputs
from carscope.model.modules import borrowed, unwrapped
from carscope.model.out_of_memory import is_out_of_memory, with_smaller_batches
from carscope.model.output_kinds import OUTPUT_KINDS, OutputKind
from carscope.model.pooling import POOLINGS
from carscope.model.tap import Network
from carscope.util.arrays import Array
from carscope.util.names import distinct
from carscope.util.wording import listed

RETURNS = ("auto", "logits", "probabilities")


@dataclass(frozen=True)
class ModelSettings:
    """The user's settings for the model. Trial passes decide whatever is left on auto."""

    layers: Sequence[str] = ()
    pooling: str | Mapping[str, str] = "auto"
    classes: Sequence[str] = ()
    task: str = "auto"
    returns: str = "auto"
    output: str = ""
    folder_classes: Sequence[str] = ()  # an ImageFolder's, which are used only if they fit

    def completed_by(self, config: Any) -> "ModelSettings":
        """With the classes and task that a Hugging Face model's configuration states."""
        labels = getattr(config, "id2label", None) or {}
        names = distinct([str(labels[index]) for index in sorted(labels)])
        named = len(names) > 1 and names[0] != "LABEL_0"
        tasks = {"regression": "regression", "multi_label_classification": "multilabel"}
        task = tasks.get(getattr(config, "problem_type", None) or "", "auto")
        return replace(
            self,
            classes=self.classes or (names if named else ()),
            task=task if self.task == "auto" else self.task,
        )


@dataclass(frozen=True, eq=False)
class CheckedAudit:
    network: Network
    dataset: AuditDataset
    digests: Sequence[str]  # of each row of the dataset
    truth: pd.DataFrame  # by row and concept: 1, 0 or NaN
    sets: pd.DataFrame
    compared: pd.DataFrame  # the examples behind each verdict
    causes_label: Mapping[str, bool | None]
    meanings: Mapping[str, str]
    params: AuditParams  # with the layers settled
    problems: Problems
    about_model: Mapping[str, Any]

    def digest(self, rows: Array) -> str:
        listing = "".join(f"{row}{self.digests[row]}" for row in rows)
        return hashlib.sha256(listing.encode()).hexdigest()


def prepare(
    model: nn.Module,
    data: Data,
    concepts: Mapping[str, Definition],
    settings: ModelSettings,
    params: AuditParams,
    problems: Problems,
    studies: Sequence[str],
) -> CheckedAudit:
    if not concepts:
        raise InputError("There is no concept to audit. Give at least one.")
    registry = ExampleRegistry(data, problems)
    scored = choose_scored(registry, params)
    # A mistake about the model should show before the concepts' files are read.
    size = params.batch_size
    if size == "auto":
        size = 32 if trial_passes.is_costly(registry.inputs()) else 256
    room = Budget(params.memory_gb).share if params.batch_size == "auto" else np.inf
    (network, outputs), _ = with_smaller_batches(
        lambda size: _network(
            Network(model, {}, None, size, room), registry, settings, needs_layers(studies)
        ),
        size,
    )
    assert network.head
    sets, candidates = choose_sets(registry, concepts, params, studies)
    kind, folders = network.kind, settings.folder_classes
    if not settings.classes and kind.exclusive and len(folders) == kind.class_count(outputs):
        settings = replace(settings, classes=folders)
    labels = labelling.interpret(registry.labels, data.labels, kind, outputs, settings.classes)
    dataset = AuditDataset(
        registry.inputs(), scored, labels.classes, labels.matrix, registry.groups()
    )
    layers = tuple(network.pooling)
    widths = _widths(network, dataset.inputs)
    _note_labels(dataset, labels, kind, problems)
    truth = pd.DataFrame({name: _truth(registry, found) for name, found in candidates.items()})
    about = {
        "architecture": type(unwrapped(model)).__name__,
        "task": kind.name,
        "output": network.head.output,
        "classes": list(labels.classes),
        "order_assumed": labels.order_assumed,
        "pooling": dict(network.pooling),
        "widths": widths,
        "batch_size": network.batch_size,
        "sequence_first": dataset.inputs.batch([0]).sequence_first,
    }
    return CheckedAudit(
        network,
        dataset,
        registry.digests,
        truth,
        sets,
        comparison_table({name: _compared(c, truth[name]) for name, c in candidates.items()}),
        {name: concepts[name].causes_label for name in candidates},
        {name: concepts[name].meaning for name in candidates},
        params.model_copy(update={"layers": layers}),
        problems,
        about,
    )


@contextmanager
def trying(inputs: Inputs) -> Iterator[None]:
    """Report a model's failure on its first examples as a problem with those inputs."""
    try:
        yield
    except (CarscopeError, MemoryError):
        raise
    except Exception as error:
        if is_out_of_memory(error):
            raise
        batch = trial_passes.trial_batch(inputs, 2)
        names = [*(f"argument {n + 1}" for n in range(len(batch.args))), *batch.kwargs]
        shapes = [
            f"{name}: {tuple(value.shape)} {value.dtype}" if torch.is_tensor(value) else str(name)
            for name, value in zip(names, [*batch.args, *batch.kwargs.values()], strict=True)
        ]
        reason = first_line(error)
        raise InputError(
            f"The model fails on examples such as {inputs.described(0)}, with "
            f"{type(error).__name__}: "
            f"{reason}. Two of them make {listed(shapes)}. Check the inputs and their "
            "preprocessing against what the model was trained on."
        ) from error


def _network(
    network: Network, registry: ExampleRegistry, settings: ModelSettings, with_layers: bool
) -> tuple[Network, int]:
    """The model with its head, layers and pooling settled, and its number of outputs."""
    for name, known in {"task": ("auto", *OUTPUT_KINDS), "returns": RETURNS}.items():
        if getattr(settings, name) not in known:
            raise unknown(name, getattr(settings, name), known)
    inputs = registry.inputs()
    with trying(inputs):
        with borrowed(network.module) as inner, torch.no_grad():
            # More examples are needed only to tell small logits from probabilities.
            for count in (8, 32):
                batch = trial_passes.trial_batch(inputs, max(2, min(count, network.batch_size)))
                values, squashed = Head(output=settings.output).watch(inner, batch.placed(inner))
                if squashed or values.min() < 0 or values.max() > 1:
                    break
        squash, outputs = squashed[0] if squashed else None, values.shape[1]
        kind = OUTPUT_KINDS.get(settings.task) or labelling.infer_kind(
            registry.labels, outputs, squash
        )
        labelling.interpret(registry.labels, registry.data.labels, kind, outputs, settings.classes)
        head = Head(kind, recognise(values, squash, kind, settings.returns), settings.output)
        network = replace(network, head=head)
        trial_passes.require_independent(network, inputs, [])
        if not with_layers:
            return network, outputs
        layers = list(settings.layers) or trial_passes.spread(network, inputs)
        pooling = by_layer(settings.pooling, layers, "auto")
        for choice in pooling.values():
            if choice not in ("auto", *POOLINGS):
                raise unknown("pooling", choice, ("auto", *POOLINGS))
        network = replace(network, pooling=pooling)
        network = replace(network, pooling=trial_passes.settle_pooling(network, inputs))
        trial_passes.require_independent(network, inputs, layers)
        for layer in settings.layers:
            _require_reaches_output(network, inputs, layer)
    return network, outputs


def _require_reaches_output(network: Network, inputs: Inputs, layer: str) -> None:
    if trial_passes.carries(network, inputs, layer) == "nothing":
        stem = layer.partition(":")[0]
        names = [info.name for info in trial_passes.list_layers(network.module, inputs)]
        parts = [name for name in names if name.startswith(f"{stem}:")]
        live = [
            repr(name) for name in parts if trial_passes.carries(network, inputs, name) != "nothing"
        ]
        remedy = f"It reads another of its outputs: name {listed(live)}." if live else ""
        raise InputError(
            f"The model's output does not depend on layer {layer!r}. "
            + (remedy or "Name a layer that feeds the output.")
        )


def _widths(network: Network, inputs: Inputs) -> dict[str, int]:
    """Each layer's width, after checking that all sources of examples give the same."""
    firsts = inputs.take(np.repeat(np.unique(inputs.part, return_index=True)[1], 2))
    for start in range(0, len(firsts), 2):
        with trying(firsts.take([start, start + 1])):
            rows = [0, 1, start, start + 1] if network.pooling and start else [start, start + 1]
            found = widths_of(network, firsts.take(rows), list(network.pooling))
    return found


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


def _compared(found: Candidates, truth: pd.Series) -> tuple[Array, Array, bool]:
    """A mask covers every audited example that was read, and not only those drawn from it."""
    if found.definition.paired:
        return *found.compared, True
    present = np.flatnonzero(truth == 1)
    absent = np.union1d(np.flatnonzero(truth == 0), found.compared[1])
    return present, np.setdiff1d(absent, present), False


def _truth(registry: ExampleRegistry, found: Candidates) -> Array:
    """For each row, 1 or 0 where it is known whether it has the concept, and otherwise NaN."""
    truth, concept = np.full(len(registry), np.nan), found.definition
    truth[np.union1d(found.positives, found.compared[0])] = 1
    if concept.negatives:
        truth[np.union1d(found.negatives, found.compared[1])] = 0
    for value, side in ((0, concept.negatives), (1, concept.positives)):
        if side and side.source is registry.data.source and not concept.edited:
            truth[np.isin(registry.data_rows, side.index)] = value
    return truth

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

from carscope.arrays import Array
from carscope.errors import CarscopeError, InputError, first_line, unknown
from carscope.intake import labels as labelling
from carscope.intake.concepts import Data, Definition
from carscope.intake.problems import Problems
from carscope.intake.register import Register
from carscope.intake.sampling import Candidates, choose_scored, choose_sets
from carscope.memory import Budget
from carscope.method import survey
from carscope.method.head import Head, recognise
from carscope.method.inputs import Inputs
from carscope.method.layers import by_layer, read
from carscope.method.modules import borrowed, unwrapped
from carscope.method.pooling import POOLINGS
from carscope.method.tap import Network
from carscope.names import distinct
from carscope.params import AuditParams
from carscope.pool import Pool
from carscope.wording import listed

RETURNS = ("auto", "logits", "probabilities")


@dataclass(frozen=True)
class Reading:
    """What the user says about the model. The rest is found by trial."""

    layers: Sequence[str] = ()
    pooling: str | Mapping[str, str] = "auto"
    classes: Sequence[str] = ()
    task: str = "auto"
    returns: str = "auto"
    output: str = ""
    folder_classes: Sequence[str] = ()  # an ImageFolder's, which are used only if they fit

    def completed_by(self, config: Any) -> "Reading":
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
class Audit:
    network: Network
    pool: Pool
    digests: Sequence[str]  # of each row of the pool
    truth: pd.DataFrame  # by row and concept: 1, 0 or NaN
    sets: pd.DataFrame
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
    reading: Reading,
    params: AuditParams,
    problems: Problems,
) -> Audit:
    if not concepts:
        raise InputError("There is no concept to audit. Give at least one.")
    register = Register(data, problems)
    scored = choose_scored(register, params)
    # A mistake about the model should show before the concepts' files are read.
    network, outputs = _network(model, register, reading, params)
    assert network.head
    sets, candidates = choose_sets(register, concepts, params)
    task, folders = network.head.task, reading.folder_classes
    if not reading.classes and task == "classification" and len(folders) == max(outputs, 2):
        reading = replace(reading, classes=folders)
    labels = labelling.interpret(register.labels, data.labels, task, outputs, reading.classes)
    pool = Pool(register.inputs(), scored, labels.classes, labels.matrix, register.groups())
    layers = tuple(network.pooling)
    widths = _widths(network, pool.inputs)
    _note_labels(pool, labels, task, problems)
    about = {
        "architecture": type(unwrapped(model)).__name__,
        "task": task,
        "output": network.head.output,
        "classes": list(labels.classes),
        "order_assumed": labels.order_assumed,
        "pooling": dict(network.pooling),
        "widths": widths,
        "batch_size": network.batch_size,
        "sequence_first": pool.inputs.batch([0]).sequence_first,
    }
    return Audit(
        network,
        pool,
        register.digests,
        pd.DataFrame({name: _truth(register, found) for name, found in candidates.items()}),
        sets,
        {name: concepts[name].meaning for name in candidates},
        params.model_copy(update={"layers": layers}),
        problems,
        about,
    )


@contextmanager
def trying(inputs: Inputs) -> Iterator[None]:
    """A model that fails on its first examples was most likely given the wrong ones."""
    try:
        yield
    except (CarscopeError, MemoryError):
        raise
    except Exception as error:
        batch = survey.trial_batch(inputs, 2)
        names = [*(f"argument {n + 1}" for n in range(len(batch.args))), *batch.kwargs]
        shapes = [
            f"{name}: {tuple(value.shape)} {value.dtype}" if torch.is_tensor(value) else str(name)
            for name, value in zip(names, [*batch.args, *batch.kwargs.values()], strict=True)
        ]
        reason = first_line(error)
        raise InputError(
            f"The model fails on examples such as {inputs.name(0)}, with {type(error).__name__}: "
            f"{reason}. Two of them make {listed(shapes)}. Check the inputs and their "
            "preprocessing against what the model was trained on."
        ) from error


def _network(
    model: nn.Module, register: Register, reading: Reading, params: AuditParams
) -> tuple[Network, int]:
    """The model with its head, layers and pooling settled, and its number of outputs."""
    for kind, known in {"task": labelling.TASKS, "returns": RETURNS}.items():
        if getattr(reading, kind) not in known:
            raise unknown(kind, getattr(reading, kind), known)
    inputs = register.inputs()
    large = survey.is_costly(inputs)
    batch_size = params.batch_size if params.batch_size != "auto" else 32 if large else 256
    room = Budget(params.memory_gb).share if params.batch_size == "auto" else np.inf
    with trying(inputs):
        with borrowed(model) as inner, torch.no_grad():
            batch = survey.trial_batch(inputs, max(2, min(32, batch_size))).placed(inner)
            values, squashed = Head(output=reading.output).watch(inner, batch)
        squash, outputs, task = squashed[0] if squashed else None, values.shape[1], reading.task
        if task == "auto":
            task = labelling.infer_task(register.labels, outputs, squash)
        labelling.interpret(register.labels, register.data.labels, task, outputs, reading.classes)
        head = Head(task, recognise(values, squash, task, reading.returns), reading.output)
        network = Network(model, {}, head, batch_size, room)
        survey.require_independent(network, inputs, [])
        layers = list(reading.layers) or survey.spread(network, inputs)
        pooling = by_layer(reading.pooling, layers, "auto")
        for choice in pooling.values():
            if choice not in ("auto", *POOLINGS):
                raise unknown("pooling", choice, ("auto", *POOLINGS))
        network = replace(network, pooling=pooling)
        network = replace(network, pooling=survey.settle_pooling(network, inputs))
        survey.require_independent(network, inputs, layers)
        for layer in reading.layers:
            _require_reaches_output(network, inputs, layer)
    return network, outputs


def _require_reaches_output(network: Network, inputs: Inputs, layer: str) -> None:
    if survey.carries(network, inputs, layer) == "nothing":
        stem = layer.partition(":")[0]
        names = [info.name for info in survey.list_layers(network.module, inputs)]
        parts = [name for name in names if name.startswith(f"{stem}:")]
        live = [repr(name) for name in parts if survey.carries(network, inputs, name) != "nothing"]
        remedy = f"It reads another of its outputs: name {listed(live)}." if live else ""
        raise InputError(
            f"The model's output does not depend on layer {layer!r}. "
            + (remedy or "Name a layer that feeds the output.")
        )


def _widths(network: Network, inputs: Inputs) -> dict[str, int]:
    """Each layer's width, once it is known that every source gives the same."""
    firsts = inputs.take(np.repeat(np.unique(inputs.part, return_index=True)[1], 2))
    for start in range(0, len(firsts), 2):
        with trying(firsts.take([start, start + 1])):
            found = read(network, firsts.take([0, 1, start, start + 1]), list(network.pooling))[0]
    return {layer: found[layer].shape[1] for layer in network.pooling}


def _note_labels(pool: Pool, labels: labelling.Labels, task: str, problems: Problems) -> None:
    if not pool.labelled:
        stand_in = "" if task == "regression" else ", and its predictions stand in for them"
        problems.remarks.append(f"There are no labels. The model's task is {task}{stand_in}.")
        return
    for row in pool.scored[np.isnan(pool.labels[pool.scored]).all(axis=1)]:
        problems.add("unlabelled", pool.inputs.name(row))
    if labels.order_assumed:
        problems.remarks.append(
            f"The model's outputs are taken to be the labels in sorted order: "
            f"{listed(labels.classes)}. The setting 'classes' says otherwise."
        )


def _truth(register: Register, found: Candidates) -> Array:
    """Known for the concept's own examples, and wherever it marks the audited data."""
    truth, concept = np.full(len(register), np.nan), found.definition
    truth[found.positives] = 1
    if concept.negatives:
        truth[found.negatives] = 0
    for value, side in ((0, concept.negatives), (1, concept.positives)):
        if side and side.source is register.data.source:
            truth[np.isin(register.data_rows, side.index)] = value
    return truth

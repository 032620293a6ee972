"""Auditing a model in this process, with no server and nothing left on disk."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch.utils.data import DataLoader, Dataset

from carscope.adapters.adapt import ModelSettings, adapt
from carscope.adapters.examples import source_of
from carscope.cases.request import audit_studies
from carscope.config.memory import Budget
from carscope.config.params import AUDIT_KEYS, collect, resolve_audit
from carscope.errors import InputError
from carscope.flows.audit import failure_notes, run_audit
from carscope.flows.model_plan import ModelPlan
from carscope.intake.assessment import little_mass
from carscope.intake.audit import prepare
from carscope.intake.concepts import Data, define, per_example
from carscope.intake.problems import Problems
from carscope.model.inputs import Source, device_of
from carscope.model.sources import time_first
from carscope.results.result import Result
from carscope.storage.memory import MemoryStore
from carscope.storage.output_folder import new_manifest
from carscope.tasks.runtime.caching import Run
from carscope.tasks.stored.files import SUMMARY
from carscope.util.arrays import as_numpy
from carscope.util.names import distinct


def audit(
    model: Any,
    inputs: Any,
    labels: Any = None,
    *,
    concepts: Mapping[str, Any],
    layers: str | Sequence[str] | None = None,
    pooling: str | Mapping[str, str] = "auto",
    groups: Any = None,
    classes: Sequence[str] | None = None,
    preprocess: Callable[[Any], Any] | None = None,
    task: str = "auto",
    returns: str = "auto",
    output: str | int | None = None,
    sequence_first: bool = False,
    choices: Sequence[str] | None = None,
    chat: bool | None = None,
    token: str | Sequence[str] = (),
    score: Any = None,
    studies: Sequence[str] | None = None,
    params: Mapping[str, Any] | None = None,
    seed: int = 0,
    name: str | None = None,
) -> Result:
    """Find where a model encodes each concept, what goes with it, and whether it is used.

    The model runs on its own device, in evaluation mode, and is left as it was.

    Parameters
    ----------
    model : a PyTorch module; an object with ``predict_proba``, ``decision_function`` or
        ``predict``; an ONNX Runtime session; or a function of a batch. Only the first has layers.
    inputs : a tensor or array with one example a row; a tuple (several inputs) or dict (keyword
        inputs) of them; a DataFrame; a list of strings, PIL images or audio files; a Dataset or a
        DataLoader.
    labels : a class's index or name for each example, or a column for each output. They default
        to a Dataset's own, and otherwise to the model's predictions.
    concepts : by name, a ``Concept``, one of ``carscope.edits``, or a boolean mask over the inputs.
    layers : names from ``carscope.layers``. The default is a spread over depth.
    pooling : "auto", "none", "mean", "max", "first", "last" or "masked_mean", or such by layer.
    groups : an id for each example, such as a patient. A group is never split.
    classes : the names of the model's outputs, in order.
    preprocess : a tokenizer, or a function from one image or a batch of anything else to the
        model's input. It applies to the concepts' examples too, but not to a Dataset's.
    task : "classification", "multilabel" or "regression". "auto" goes by the labels and the model.
    returns : "logits" or "probabilities". Needed only where that cannot be seen.
    output : the key or position of the predictions, if the model returns several tensors.
    sequence_first : the model takes (time, examples, ...). Examples are still given one a row.
    choices : for a language model, the continuations whose probabilities are compared.
    chat : whether prompts go through the tokenizer's chat template. By default, if it has one.
    token : a word, or several, at whose last token in each text the layers are read.
    score : for a structured output, a function from a batch's output to one row an example, or
        one of ``carscope.scores``. A second argument called ``inputs`` gets the batch's tensors.
    studies : which to run, or "all". The default is verdicts, usage, accuracy, significance,
        global and attribution. "verdicts" alone reads no layer, and runs each input once.
    params : any parameter of the command line, such as ``{"concepts.size": 100}``.
    name : the report's title. The default is the name of the model's class.

    Examples
    --------
    >>> import carscope, torch
    >>> model = torch.nn.Sequential(torch.nn.Linear(4, 8), torch.nn.ReLU(), torch.nn.Linear(8, 2))
    >>> X = torch.randn(100, 4)
    >>> result = carscope.audit(model, X, concepts={"high": X[:, 0] > 0}, studies=["accuracy"])
    >>> result.concepts["probe"].unique().tolist()
    ['car', 'cav', 'mean']
    """
    chosen = {"seed": seed} | collect(params or {}, AUDIT_KEYS, " in params")
    settings, wanted = resolve_audit(chosen), audit_studies(studies or ())
    if "device" in chosen:
        raise InputError("In Python, the model runs where it is. Move it with model.to(device).")
    if not isinstance(concepts, Mapping):
        raise InputError('concepts must be a dict, such as {"ruler": carscope.Concept(...)}.')

    if len(names := [str(key) for key in concepts]) > len(set(names)):
        twice = next(name for name in names if names.count(name) > 1)
        raise InputError(f"Two concepts are both written {twice!r}. Give each a name of its own.")

    if classes is None:
        classes = list(labels) if isinstance(labels, pd.DataFrame) else None
    reading = ModelSettings(
        [layers] if isinstance(layers, str) else settings.layers if layers is None else [*layers],
        pooling,
        [] if classes is None else [str(label) for label in classes],
        task,
        returns,
        "" if output is None else str(output),
        choices,
        chat,
        [token] if isinstance(token, str) else token,
        score,
        _folder_classes(inputs) if labels is None else (),
    )
    adapted = adapt(model, preprocess, reading)

    def read(examples: Any, what: str, labels: Any = None, arguments: int = 0) -> Source:
        source = source_of(adapted, examples, what, like=inputs, labels=labels, inputs=arguments)
        return time_first(source) if sequence_first else source

    # Reading a Dataset or running a model may draw random numbers, which are the caller's.
    with torch.random.fork_rng(devices=[]), torch.inference_mode(False):
        source = read(inputs, "inputs", as_numpy(labels))
        if labels is not None:
            labels = per_example(labels, source.length, "labels", complete=False)
        if groups is not None:
            groups = per_example(groups, source.length, "groups", complete=True)
        data = Data(source, labels, groups)

        def read_like_inputs(examples: Any, what: str) -> Source:
            by_items = isinstance(inputs, DataLoader | Dataset)
            return read(
                examples, what, None, len(source.load(np.arange(1)).args) if by_items else 0
            )

        defined = {
            str(key): define(str(key), c, data, read_like_inputs) for key, c in concepts.items()
        }
        prepared = prepare(adapted, data, defined, settings, Problems(), wanted)
        for note in prepared.problems.warnings():
            warnings.warn(note, stacklevel=2)
        plan = ModelPlan(prepared, name or adapted.name, [])
        return _run(plan, str(device_of(adapted.module) or "cpu"))


def _folder_classes(inputs: Any) -> list[str]:
    while not hasattr(inputs, "classes") and hasattr(inputs, "dataset"):  # a loader or a subset
        inputs = inputs.dataset
    names = getattr(inputs, "classes", None)
    names = [str(name) for name in names] if isinstance(names, list) else []
    # Numbers sorted as text would be mistaken for positions.
    return [] if any(name.isdecimal() for name in names) else distinct(names)


def _run(plan: ModelPlan, device: str) -> Result:
    budget = Budget(plan.audit.params.memory_gb)
    store = MemoryStore(budget.share / 2)
    run = Run(store, device, budget)
    outputs = run_audit(run, plan)
    store.keep_only(outputs.files, outputs.background, *outputs.findings.values())
    mass = store.read(outputs.background, SUMMARY).get("choice_mass", 1)
    for note in [*failure_notes(outputs.failed), *little_mass(mass)]:
        warnings.warn(note, stacklevel=3)
    manifest = new_manifest(outputs.description, device, outputs.notes, run.tasks, outputs.files)
    return Result(manifest, store, draw=lambda: outputs.report(run).files)

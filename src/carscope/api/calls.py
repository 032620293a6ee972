"""What ``audit``, ``scan`` and ``repair`` share: reading arguments, and running in process."""

import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, TypedDict, TypeVar

import numpy as np
import pandas as pd
import torch
from torch.utils.data import DataLoader, Dataset

from carscope.concepts.defining import define
from carscope.concepts.definition import Definition
from carscope.config.memory import Budget
from carscope.config.params import AUDIT_KEYS, Action, collect, resolve_audit
from carscope.errors import InputError, unknown
from carscope.examples.base import Examples
from carscope.examples.per_example import per_example
from carscope.examples.problems import Problems
from carscope.examples.text_pairs import TextPairs
from carscope.flows.audit import failure_notes
from carscope.flows.plan import FlowOutputs
from carscope.intake.assessment import little_mass
from carscope.models.kinds import as_model
from carscope.models.settings import ModelSettings
from carscope.pytorch.batch import device_of
from carscope.results.result import Result
from carscope.storage.memory import MemoryStore
from carscope.storage.output_folder import new_manifest
from carscope.tasks.runtime.caching import Run
from carscope.tasks.stored.files import SUMMARY
from carscope.util import progress
from carscope.util.arrays import as_numpy
from carscope.util.terminal import terminal
from carscope.util.wording import listed

R = TypeVar("R", bound=Result)
CHECKING = "check the inputs"


class Reading(TypedDict, total=False):
    """The arguments of ``audit`` that say how to read the model."""

    layers: str | Sequence[str] | None
    pooling: str | Mapping[str, str]
    classes: Sequence[str] | None
    task: str
    returns: str
    output: str | int | None
    sequence_first: bool
    choices: Sequence[str] | None
    chat: bool | None
    token: str | Sequence[str]
    score: Any


class Call:
    """The arguments of one call, as a model and its examples."""

    data: Examples  # once they are read

    def __init__(
        self,
        action: Action,
        model: Any,
        inputs: Any,
        labels: Any,
        groups: Any,
        preprocess: Callable[[Any], Any] | None,
        params: Mapping[str, Any] | None,
        seed: int,
        reading: Reading,
    ) -> None:
        chosen = {"seed": seed} | collect(params or {}, AUDIT_KEYS, " in params")
        self.params = resolve_audit(chosen)
        if "device" in chosen:
            raise InputError(
                "In Python, the model runs where it is. Move it with model.to(device)."
            )
        for name in reading.keys() - Reading.__annotations__.keys():
            raise unknown("argument", name, Reading.__annotations__, where=f" of {action}")
        self._inputs, self._labels, self._groups = inputs, labels, groups
        self.model = as_model(model, preprocess, self._settings(reading))
        self.problems = Problems()

    @contextmanager
    def working(self) -> Iterator[None]:
        """Read the examples, and show progress for the length of the block."""
        # Reading a Dataset or running a model may draw random numbers, which are the caller's.
        with (
            torch.random.fork_rng(devices=[]),
            torch.inference_mode(False),
            terminal(steps=False) as display,
            progress.shown_on(display),
        ):
            display.start(CHECKING)
            self.data = self._data(self._inputs, self._labels, self._groups)
            yield

    def defined(self, concepts: Any, removed: Sequence[str] = ()) -> dict[str, Definition]:
        """A repair names the concepts to be ``removed``."""
        return {
            name: define(name, concept, self.data, self._read_like_inputs, whole=name in removed)
            for name, concept in zip(concept_names(concepts), concepts.values(), strict=True)
        }

    def new_run(self) -> Run:
        """End the checks, with a warning for whatever they left out."""
        progress.display().finish(CHECKING, "computed", 0)
        for note in self.problems.warnings():
            warnings.warn(note, stacklevel=3)
        budget, module = Budget(self.params.memory_gb), self.model.recipient.module
        device = None if module is None else device_of(module)
        return Run(MemoryStore(budget.share / 2), str(device or "cpu"), budget)

    def _data(self, inputs: Any, labels: Any, groups: Any = None, *, of: str = "") -> Examples:
        data = self.model.examples(
            inputs, f"{of}inputs", audited=self._inputs, labels=as_numpy(labels)
        )
        if labels is not None:
            data.labels = per_example(labels, len(data), f"{of}labels", complete=False)
        if groups is not None:
            data.groups = per_example(groups, len(data), f"{of}groups", complete=True)
        return data

    def check_data(self, inputs: Any, labels: Any, groups: Any = None) -> Examples:
        """Read a repair's second data set, whose labels must mean what the other examples' do."""
        by_name = isinstance(labels, pd.DataFrame) and isinstance(self._labels, pd.DataFrame)
        if by_name and {*labels} == {*self._labels}:
            labels = labels[[*self._labels]]
        check, classes = self._data(inputs, labels, groups, of="check "), self.data.classes
        if classes and check.classes and classes != check.classes:
            raise InputError(
                f"The check data numbers the classes {listed(map(repr, check.classes))}, and the "
                f"other examples {listed(map(repr, classes))}. Give its labels by name."
            )
        return check

    def _settings(self, reading: Reading) -> ModelSettings:
        given: dict[str, Any] = {"layers": self.params.layers}
        given |= {name: value for name, value in reading.items() if value is not None}
        for name in given.keys() & {"layers", "classes", "token"}:
            given[name] = (
                [given[name]] if isinstance(given[name], str) else [*map(str, given[name])]
            )
        columns = self._labels.columns if isinstance(self._labels, pd.DataFrame) else ()
        given |= {"output": str(given.get("output", "")), "label_columns": [*map(str, columns)]}
        return ModelSettings(**given)

    def _read_like_inputs(self, examples: Any, what: str) -> Examples:
        by_items = self.model.has_layers and isinstance(self._inputs, DataLoader | Dataset)
        arguments = len(self.data.batch(np.arange(1)).args) if by_items else 0
        like = {"arguments": arguments, "are_pairs": isinstance(self.data, TextPairs)}
        return self.model.examples(examples, what, audited=self._inputs, **like)


def concept_names(concepts: Any, argument: str = "concepts") -> list[str]:
    if not isinstance(concepts, Mapping):
        raise InputError(f'{argument} must be a dict, such as {{"ruler": carscope.Concept(...)}}.')
    if len(names := [str(key) for key in concepts]) > len(set(names)):
        twice = next(name for name in names if names.count(name) > 1)
        raise InputError(f"Two concepts are both written {twice!r}. Give each a name of its own.")
    return names


def finished(kind: type[R], run: Run, outputs: FlowOutputs) -> R:
    store = run.store
    assert isinstance(store, MemoryStore)
    store.keep_only(outputs.files, outputs.background, *outputs.findings.values())
    mass = store.read(outputs.background, SUMMARY).get("choice_mass", 1)
    for note in [*failure_notes(outputs.failed), *little_mass(mass)]:
        warnings.warn(note, stacklevel=3)
    manifest = new_manifest(
        outputs.description, run.device, outputs.notes, run.tasks, outputs.files
    )
    return kind(manifest, store, draw=lambda: outputs.report(run).files)

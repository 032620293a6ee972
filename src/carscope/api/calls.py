"""What ``audit``, ``scan`` and ``repair`` share: reading arguments, and running in process."""

import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import count
from typing import Any, TypedDict, TypeVar

import numpy as np
import pandas as pd
import torch
from torch.utils.data import DataLoader, Dataset

from carscope.concepts.concept import Data, define, per_example
from carscope.config.memory import Budget
from carscope.config.params import AUDIT_KEYS, Action, collect, resolve_audit
from carscope.edits.tables import with_its_column
from carscope.errors import InputError, unknown
from carscope.examples.kinds import time_first
from carscope.examples.problems import Problems
from carscope.flows.audit import AuditOutputs, failure_notes
from carscope.intake.assessment import little_mass
from carscope.intake.audit import CheckedAudit, prepare
from carscope.models.examples import source_of
from carscope.models.kinds import ModelSettings, adapt
from carscope.pytorch.batch import Source, device_of
from carscope.repairing.trials import Removal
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
    data: Data  # once it is checked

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
        self.action, self.params = action, resolve_audit(chosen)
        if "device" in chosen:
            raise InputError(
                "In Python, the model runs where it is. Move it with model.to(device)."
            )
        for name in reading.keys() - Reading.__annotations__.keys():
            raise unknown("argument", name, Reading.__annotations__, where=f" of {action}")
        self._inputs, self._labels, self._groups = inputs, labels, groups
        self._time_first = reading.get("sequence_first", False)
        self.model = adapt(model, preprocess, self._settings(reading))

    @contextmanager
    def checked(
        self,
        concepts: Any,
        studies: Sequence[str] = (),
        removed: Sequence[str] = (),
        check: Any = None,
    ) -> Iterator[CheckedAudit]:
        """A repair names the concepts to be ``removed``, and any ``check`` data."""
        names = concept_names(concepts)
        # Reading a Dataset or running a model may draw random numbers, which are the caller's.
        with (
            torch.random.fork_rng(devices=[]),
            torch.inference_mode(False),
            terminal(steps=False) as display,
            progress.shown_on(display),
        ):
            display.start(CHECKING)
            self.data = self._data(self._inputs, self._labels, self._groups)
            defined = {
                name: define(
                    name, concept, self.data, self._read_like_inputs, whole=name in removed
                )
                for name, concept in zip(names, concepts.values(), strict=True)
            }
            defined |= {name: with_its_column(name, defined[name], self.data) for name in removed}
            removal = None
            if self.action is Action.REPAIR:
                removal = Removal(removed, check and self._check_data(*check))
            asked = self.params, Problems(), studies, self.action, removal
            audit = prepare(self.model, self.data, defined, *asked)
            display.finish(CHECKING, "computed", 0)
            for note in audit.problems.warnings():
                warnings.warn(note, stacklevel=4)
            yield audit

    def new_run(self) -> Run:
        budget = Budget(self.params.memory_gb)
        return Run(
            MemoryStore(budget.share / 2), str(device_of(self.model.module) or "cpu"), budget
        )

    def _data(self, inputs: Any, labels: Any, groups: Any = None, *, of: str = "") -> Data:
        source = self._read(inputs, f"{of}inputs", as_numpy(labels))
        if labels is not None:
            labels = per_example(labels, source.length, f"{of}labels", complete=False)
        if groups is not None:
            groups = per_example(groups, source.length, f"{of}groups", complete=True)
        return Data(source, labels, groups)

    def _check_data(self, inputs: Any, labels: Any, groups: Any = None) -> Data:
        """Its labels must mean what the other examples' do."""
        ours, theirs = self.model.settings.dataset_classes, _dataset_classes(inputs, labels)
        if ours and theirs and [*ours] != theirs:
            raise InputError(
                f"The check data numbers the classes {listed(map(repr, theirs))}, and the other "
                f"examples {listed(map(repr, ours))}. Give its labels by name."
            )
        by_name = isinstance(labels, pd.DataFrame) and isinstance(self._labels, pd.DataFrame)
        if by_name and {*labels} == {*self._labels}:
            labels = labels[[*self._labels]]
        return self._data(inputs, labels, groups, of="check ")

    def _settings(self, reading: Reading) -> ModelSettings:
        layers, classes, output = (
            reading.get("layers"),
            reading.get("classes"),
            reading.get("output"),
        )
        columns = self._labels.columns if isinstance(self._labels, pd.DataFrame) else ()
        token = reading.get("token", ())
        return ModelSettings(
            [layers]
            if isinstance(layers, str)
            else self.params.layers
            if layers is None
            else [*layers],
            reading.get("pooling", "auto"),
            [] if classes is None else [str(label) for label in classes],
            reading.get("task", "auto"),
            reading.get("returns", "auto"),
            "" if output is None else str(output),
            reading.get("choices"),
            reading.get("chat"),
            [token] if isinstance(token, str) else token,
            reading.get("score"),
            label_columns=[*map(str, columns)],
            dataset_classes=_dataset_classes(self._inputs, self._labels),
        )

    def _read(self, examples: Any, what: str, labels: Any = None, arguments: int = 0) -> Source:
        source = source_of(
            self.model, examples, what, like=self._inputs, labels=labels, inputs=arguments
        )
        return time_first(source) if self._time_first else source

    def _read_like_inputs(self, examples: Any, what: str) -> Source:
        by_items = isinstance(self._inputs, DataLoader | Dataset)
        return self._read(
            examples, what, None, len(self.data.source.load(np.arange(1)).args) if by_items else 0
        )


def concept_names(concepts: Any, argument: str = "concepts") -> list[str]:
    if not isinstance(concepts, Mapping):
        raise InputError(f'{argument} must be a dict, such as {{"ruler": carscope.Concept(...)}}.')
    if len(names := [str(key) for key in concepts]) > len(set(names)):
        twice = next(name for name in names if names.count(name) > 1)
        raise InputError(f"Two concepts are both written {twice!r}. Give each a name of its own.")
    return names


def finished(kind: type[R], run: Run, outputs: AuditOutputs) -> R:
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


def _dataset_classes(inputs: Any, labels: Any) -> list[str]:
    """What a dataset's own labels stand for, if they are the labels and are positions in a list."""
    while not hasattr(inputs, "classes") and hasattr(inputs, "dataset"):  # a loader or a subset
        inputs = inputs.dataset
    names = getattr(inputs, "classes", None)
    if isinstance(features := getattr(inputs, "features", None), Mapping):  # Hugging Face's
        names = getattr(features.get("label", features.get("labels")), "names", None)
    if not isinstance(names, list) or getattr(inputs, "target_transform", None):
        return []
    renumbered = [*getattr(inputs, "class_to_idx", {}).items()] not in ([], [*zip(names, count())])
    if labels is not None and not np.array_equal(as_numpy(labels), getattr(inputs, "targets", ())):
        return []
    return [] if renumbered else [*map(str, names)]

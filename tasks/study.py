"""Running any study on the arguments that it names."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, fields, replace
from typing import TYPE_CHECKING, Any, TypeVar

import pandas as pd

from carscope.config.memory import Budget
from carscope.probes.fitted import FittedAudit
from carscope.storage.disk import DiskStore
from carscope.storage.keys import InProcess, key_of
from carscope.storage.store import Ref
from carscope.tasks.runtime.caching import Files, Job, Run, cached_task
from carscope.tasks.stored.examples import load_scenery
from carscope.tasks.stored.files import (
    COMPARED,
    SETS,
    TRUTH,
    finding_files,
    load_activations,
    load_findings,
)
from carscope.tasks.stored.loading import load_dataset, load_network
from carscope.team.names import CPU, GPU
from carscope.util.arrays import Array
from carscope.util.discovery import Code, all_studies
from carscope.util.recall import Arrays, Recall, afresh
from carscope.util.threads import one_blas_thread

if TYPE_CHECKING:
    from carscope.concepts.definition import Premise
    from carscope.config.params import SharedParams
    from carscope.examples.dataset import AuditDataset
    from carscope.models.layers.tap import Network
    from carscope.outputs.activations import Activations
    from carscope.paper.scenery import Scenery
    from carscope.paper.training import Recipe
    from carscope.probes.car import CAR
    from carscope.probes.fitting import ProbeKey
    from carscope.probes.probe import Probe
    from carscope.studies.shared.findings import Findings
    from carscope.tasks.fit import Densities, LayerProbes
    from carscope.tasks.stored.files import StoredActivations, StoredModel, StoredRecipe

T = TypeVar("T")
PART = "part.safetensors"
NARROW = 256  # values in a layer


@dataclass(frozen=True)
class StudyInputs:
    """What studies may use, as it lies in the store. A study's key sees only what it names."""

    model: StoredModel | InProcess | None = None
    dataset: Ref | InProcess | None = None
    truth: Ref | None = None
    sets: Ref | None = None
    compared: Ref | None = None
    causes_label: dict[str, Premise] | None = None
    outputs: StoredActivations | None = None
    verdicts: Ref | None = None
    accuracy: Ref | None = None
    activations: StoredActivations | None = None
    probes: dict[str, LayerProbes] | None = None
    densities: Densities | None = None
    recipe: StoredRecipe | None = None
    scenery: Ref | None = None
    featured: tuple[str, ...] | None = None
    budget: Budget | None = None


@dataclass(frozen=True)
class StudyArguments:
    """Loads each argument that a study can name."""

    job: Job
    code: Code
    stored: StudyInputs

    def audit(self) -> FittedAudit:
        return FittedAudit(*(getattr(self, field.name)() for field in fields(FittedAudit)))

    def model(self) -> Network:
        return load_network(self.job, _given(self.stored.model))

    def dataset(self) -> AuditDataset:
        return load_dataset(self.job.store, _given(self.stored.dataset))

    def truth(self) -> pd.DataFrame:
        return self.job.store.read(_given(self.stored.truth), TRUTH)

    def sets(self) -> pd.DataFrame:
        return self.job.store.read(_given(self.stored.sets), SETS)

    def compared(self) -> pd.DataFrame:
        return self.job.store.read(_given(self.stored.compared), COMPARED)

    def causes_label(self) -> dict[str, bool | str | None]:
        return self.stored.causes_label or {}

    def outputs(self) -> Activations:
        """The logits of every example that is scored, compared or in a concept set."""
        return load_activations(self.job.store, _given(self.stored.outputs))

    def verdicts(self) -> Findings:
        return load_findings(self.job.store, _given(self.stored.verdicts))

    def accuracy(self) -> Findings:
        return load_findings(self.job.store, _given(self.stored.accuracy))

    def activations(self) -> Activations:
        return load_activations(self.job.store, _given(self.stored.activations))

    def probes(self) -> dict[ProbeKey, Probe]:
        layers = _given(self.stored.probes).values()
        return {key: probe for own in layers for key, probe in own.load(self.job.store).items()}

    def densities(self) -> dict[ProbeKey, CAR]:
        """Each concept's region at the deepest layer, with its width tuned."""
        return _given(self.stored.densities).load(self.job.store)

    def recipe(self) -> Recipe | None:
        """How a case's model was trained. A user's model has none."""
        # Loaded by name, so that other studies' keys do not cover the training code.
        load = Code("carscope.tasks.train:load_recipe").load()
        return load(self.job, self.stored.recipe) if self.stored.recipe else None

    def scenery(self) -> Scenery | None:
        return load_scenery(self.job.store, self.stored.scenery) if self.stored.scenery else None

    def featured(self) -> tuple[str, ...]:
        return self.stored.featured or ()

    def recall(self) -> Recall:
        """It needs the model and the dataset to be named too. A case has no concepts to add."""
        store, data = self.job.store, _given(self.stored.dataset)
        if not (isinstance(store, DiskStore) and isinstance(data, InProcess)):
            return afresh

        def recall(rows: Array, settings: Any, compute: Callable[[], Arrays]) -> Arrays:
            key = key_of(self.code, self.stored.model, data.value.contents(rows), settings)
            return store.read(store.get(key) or store.put(key, {PART: compute()}), PART)

        return recall

    def budget(self) -> Budget:
        return self.job.budget

    def room(self) -> float:
        """The budget's share in bytes. It is not in the key, so it must not change results."""
        return self.job.budget.share


def run_study(run: Run, name: str, inputs: StudyInputs, params: SharedParams) -> Ref:
    code = Code(f"{all_studies()[name]}:run")
    names = list(inspect.signature(code.load()).parameters)
    # An audit of a user's model lacks the parameters of the studies that train a network.
    settings = {n: getattr(params, n, None) for n in names if not hasattr(StudyArguments, n)}
    needed = {*names, *(field.name for field in fields(FittedAudit) if "audit" in names)}
    unused: dict[str, Any] = {f.name: None for f in fields(inputs) if f.name not in needed}
    task = model_study if needed & {"model", "recipe"} else study
    return task(run, f"study {name}", code, replace(inputs, **unused), settings)


@cached_task(CPU)
def study(job: Job, code: Code, inputs: StudyInputs, settings: dict[str, Any]) -> Files:
    return _call(code, StudyArguments(job, code, inputs), settings)


@cached_task(GPU)
def model_study(job: Job, code: Code, inputs: StudyInputs, settings: dict[str, Any]) -> Files:
    return _call(code, StudyArguments(job, code, inputs), settings)


def _call(code: Code, arguments: StudyArguments, settings: dict[str, Any]) -> Files:
    names = inspect.signature(code.load()).parameters.keys() - settings.keys()
    layers = arguments.activations().by_layer if arguments.stored.activations else {}
    small = layers and all(own.shape[1] <= NARROW for own in layers.values())
    with one_blas_thread() if small else nullcontext():
        return finding_files(code.load()(**settings, **{n: getattr(arguments, n)() for n in names}))


def _given(value: T | None) -> T:
    assert value is not None
    return value

"""Running any study on the arguments that it names."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, fields, replace
from typing import Any

import pandas as pd

from carscope.concepts.definition import Premise
from carscope.config.memory import Budget
from carscope.config.params import SharedParams
from carscope.examples.dataset import AuditDataset
from carscope.models.layers.tap import Network
from carscope.outputs.activations import Activations
from carscope.paper.data import Recipe
from carscope.paper.photographs import Scenery
from carscope.probes.car import CAR
from carscope.probes.fitted import FittedAudit
from carscope.probes.fitting import ProbeKey
from carscope.probes.probe import Probe
from carscope.storage.disk import DiskStore
from carscope.storage.keys import InProcess, key_of
from carscope.storage.store import Ref
from carscope.studies.shared.allowance import Allowance
from carscope.studies.shared.findings import Findings
from carscope.tasks.fit import Densities, LayerProbes
from carscope.tasks.runtime.caching import Files, Job, Run, cached_task
from carscope.tasks.stored.examples import load_recipe, load_scenery
from carscope.tasks.stored.files import (
    COMPARED,
    SETS,
    TRUTH,
    StoredActivations,
    StoredModel,
    StoredRecipe,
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

ABSENT: Any = None  # not made yet, or not named by the study
PART = "part.safetensors"
NARROW = 256  # values in a layer


@dataclass(frozen=True)
class StudyInputs:
    """What studies may use, as it lies in the store. A study's key sees only what it names."""

    model: StoredModel | InProcess = ABSENT
    dataset: Ref | InProcess = ABSENT
    truth: Ref = ABSENT
    sets: Ref = ABSENT
    compared: Ref = ABSENT
    causes_label: dict[str, Premise] | None = None
    outputs: StoredActivations = ABSENT
    verdicts: Ref | None = None
    accuracy: Ref | None = None
    activations: StoredActivations = ABSENT
    probes: dict[str, LayerProbes] = ABSENT
    densities: Densities = ABSENT
    recipe: StoredRecipe | None = None
    scenery: Ref | None = None
    featured: tuple[str, ...] | None = None
    budget: Budget | None = None
    allowance: Allowance | None = None


@dataclass(frozen=True)
class StudyArguments:
    """Loads each argument that a study can name."""

    job: Job
    code: Code
    stored: StudyInputs

    def audit(self) -> FittedAudit:
        return FittedAudit(*(getattr(self, field.name)() for field in fields(FittedAudit)))

    def model(self) -> Network:
        return load_network(self.job, self.stored.model)

    def dataset(self) -> AuditDataset:
        return load_dataset(self.job.store, self.stored.dataset)

    def truth(self) -> pd.DataFrame:
        return self.job.store.read(self.stored.truth, TRUTH)

    def sets(self) -> pd.DataFrame:
        return self.job.store.read(self.stored.sets, SETS)

    def compared(self) -> pd.DataFrame:
        return self.job.store.read(self.stored.compared, COMPARED)

    def causes_label(self) -> dict[str, bool | str | None]:
        return self.stored.causes_label or {}

    def outputs(self) -> Activations:
        """The logits of every example that is scored, compared or in a concept set."""
        return load_activations(self.job.store, self.stored.outputs)

    def verdicts(self) -> Findings:
        assert self.stored.verdicts is not None
        return load_findings(self.job.store, self.stored.verdicts)

    def accuracy(self) -> Findings:
        assert self.stored.accuracy is not None
        return load_findings(self.job.store, self.stored.accuracy)

    def activations(self) -> Activations:
        return load_activations(self.job.store, self.stored.activations)

    def probes(self) -> dict[ProbeKey, Probe]:
        layers = self.stored.probes.values()
        return {key: probe for layer in layers for key, probe in layer.load(self.job.store).items()}

    def densities(self) -> dict[ProbeKey, CAR]:
        """Each concept's region at the deepest layer, with its width tuned."""
        return self.stored.densities.load(self.job.store)

    def recipe(self) -> Recipe | None:
        """How a case's model was trained. A user's model has none."""
        return load_recipe(self.job, self.stored.recipe) if self.stored.recipe else None

    def scenery(self) -> Scenery | None:
        return load_scenery(self.job.store, self.stored.scenery) if self.stored.scenery else None

    def featured(self) -> tuple[str, ...]:
        return self.stored.featured or ()

    def recall(self) -> Recall:
        """Keep parts for a run with more concepts. The study must name the model and dataset."""
        store, data = self.job.store, self.stored.dataset
        if not (isinstance(store, DiskStore) and isinstance(data, InProcess)):
            return afresh

        def recall(rows: Array, settings: Any, compute: Callable[[], Arrays]) -> Arrays:
            key = key_of(self.code, self.stored.model, data.value.contents(rows), settings)
            return store.read(store.get(key) or store.put(key, {PART: compute()}), PART)

        return recall

    def budget(self) -> Budget:
        return self.job.budget

    def allowance(self) -> Allowance | None:
        """What explaining the verdicts may cost, if that is limited."""
        return self.stored.allowance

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
    small = layers and all(rows.shape[1] <= NARROW for rows in layers.values())
    with one_blas_thread() if small else nullcontext():
        return finding_files(code.load()(**settings, **{n: getattr(arguments, n)() for n in names}))

"""The task that trains a case's model, with a checkpoint after each epoch."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import torch

from carscope.models.pytorch import TorchModel
from carscope.paper import training
from carscope.paper.data import CaseData, Split
from carscope.pytorch.devices import load_weights, place
from carscope.storage.disk import DiskStore
from carscope.storage.store import Ref
from carscope.tasks.runtime.caching import Files, Job, cached_task
from carscope.tasks.stored.examples import load_recipe
from carscope.tasks.stored.files import (
    HISTORY,
    LOGITS,
    NETWORK,
    ROWS,
    SUMMARY,
    WEIGHTS,
    StoredActivations,
    StoredRecipe,
    load_activations,
)
from carscope.team.names import GPU
from carscope.util.seeds import derive_seed

ALL_LOGITS = f"{LOGITS}/all.npy"


@dataclass(frozen=True)
class Frozen:
    """A network's untrained weights, and every example's activations at its last frozen layer."""

    weights: Ref
    activations: StoredActivations


@cached_task()
def initialise(job: Job, stored: StoredRecipe, seed: int) -> Files:
    recipe = load_recipe(job, stored)
    torch.manual_seed(derive_seed(seed, "frozen weights"))
    weights = {name: value.numpy() for name, value in recipe.build().state_dict().items()}
    rows = np.arange(len(recipe.examples.labels))
    return {WEIGHTS: weights, ROWS: rows, **_network_file(recipe.examples)}


@cached_task(GPU)
def train(job: Job, stored: StoredRecipe, frozen: Frozen | None, seed: int) -> Files:
    """With a ``frozen`` part, every example's logits are returned too, as they cost nothing."""
    recipe, checkpoint = load_recipe(job, stored), None
    if isinstance(job.store, DiskStore):  # one in memory would be lost with the run
        checkpoint = Checkpoint(job.store, job.key)
    if frozen:
        activations = load_activations(job.store, frozen.activations)
        features = activations.of(activations.deepest, activations.rows)
        recipe = training.after_layer(recipe, activations.deepest, features)
    examples = recipe.examples
    state = training.train(
        recipe.build,
        examples,
        recipe.params,
        seed=seed,
        device=job.device,
        resume=checkpoint.load() if checkpoint else None,
        after_epoch=checkpoint.save if checkpoint else lambda _: None,
    )
    model = place(load_weights(recipe.build(), state.best_weights), job.device)
    tested = training.evaluate(model, examples, Split.TEST, job.device)
    summary = {
        "accuracy": tested.accuracy,
        "balanced_accuracy": tested.balanced_accuracy,
        "best_epoch": state.best_epoch,
        "frozen": bool(frozen),
        "examples": {split.name.lower(): len(examples.rows(split)) for split in Split},
    }
    if checkpoint:
        checkpoint.discard()
    files = {WEIGHTS: state.best_weights, HISTORY: pd.DataFrame(state.history), SUMMARY: summary}
    if frozen:
        files[WEIGHTS] = job.store.read(frozen.weights, WEIGHTS) | state.best_weights
        files[ALL_LOGITS] = TorchModel(model).run(examples.dataset().inputs)[1]
    return files | _network_file(examples)


def _network_file(examples: CaseData) -> dict[str, Any]:
    about = {"arguments": examples.network_arguments, "features": examples.features}
    return {NETWORK: about} if examples.network_arguments else {}


class Checkpoint:
    """The last finished epoch of one training task, kept in the store."""

    PARTS = ("weights", "best_weights", "optimizer")

    def __init__(self, store: DiskStore, key: str) -> None:
        self._store, self._key = store, f"{key}-checkpoint"

    def load(self) -> training.TrainingState | None:
        # Another worker may have got further than this one did.
        if (saved := self._store.fetch(self._key) or self._store.get(self._key)) is None:
            return None
        state = training.TrainingState(self._store.read(saved, "epochs.json")["history"])
        for path, array in self._store.read(saved, "state.safetensors").items():
            part, _, name = path.partition("/")
            if part in self.PARTS:
                getattr(state, part)[name] = array
        return state

    def save(self, state: training.TrainingState) -> None:
        arrays = {f"{p}/{name}": v for p in self.PARTS for name, v in getattr(state, p).items()}
        # Both files name their task, so no other entry shares them and they are safe to delete.
        arrays["task"] = np.frombuffer(self._key.encode(), np.uint8)
        epochs = {"task": self._key, "history": state.history}
        earlier = self._digests()
        self._store.put(self._key, {"state.safetensors": arrays, "epochs.json": epochs})
        self._store.forget(None, earlier - self._digests())

    def discard(self) -> None:
        self._store.forget(self._key, self._digests())

    def _digests(self) -> set[str]:
        return set((self._store.listed(self._key) or {}).values())

"""The names of what tasks store, and how later tasks read it.

It is apart from the tasks that write it, so that a reader's key does not cover the writer's code.
"""

from dataclasses import dataclass

from torch import nn

from carscope.devices import load_weights, place
from carscope.discovery import Code
from carscope.examples import Activations, Examples
from carscope.storage.store import Ref, Store
from carscope.tasks.cached import Job

# What a model sees. The concepts are apart, so that changing them retrains nothing.
EXAMPLES = ("values.npy", "labels.npy", "splits.npy", "examples.json")
TRUTH = "truth.parquet"
WEIGHTS, HISTORY, SUMMARY = "weights.safetensors", "training.parquet", "model.json"
SETS, NOTES = "concept_sets.parquet", "notes.json"
FIT_ROWS, TEST_ROWS = "fit_rows.npy", "test_rows.npy"


@dataclass(frozen=True)
class Model:
    network: Code
    weights: Ref

    def load(self, job: Job) -> nn.Module:
        model = load_weights(self.network.load()(), job.store.read(self.weights, WEIGHTS))
        return place(model, job.device).eval()


def load_examples(store: Store, data: Ref) -> Examples:
    values, labels, splits, about = (store.read(data, name) for name in EXAMPLES)
    return Examples(values, about["full_scale"], labels, splits, tuple(about["classes"]))


def layer_file(layer: str) -> str:
    return f"layers/{layer}.npy"


def at_layer(extracted: Ref, layer: str) -> Ref:
    return extracted.only("rows.npy", layer_file(layer))


def load_activations(store: Store, extracted: Ref) -> Activations:
    by_layer = {
        name.removeprefix("layers/").removesuffix(".npy"): store.read(extracted, name)
        for name in extracted.files
        if name.startswith("layers/")
    }
    return Activations(store.read(extracted, "rows.npy"), by_layer)

"""A model and examples to cached activations."""

import numpy as np

from carscope import progress
from carscope.examples import Activations
from carscope.method.layers import activations
from carscope.storage.store import Ref, Store
from carscope.tasks.cached import Files, Job, cached_task
from carscope.tasks.prepare import load_examples
from carscope.tasks.train import Model

CHUNK = 2048  # examples between progress reports


@cached_task
def extract(job: Job, model: Model, data: Ref, rows: Ref, layers: tuple[str, ...]) -> Files:
    examples, network = load_examples(job.store, data), model.load(job)
    (chosen,) = (job.store.read(rows, name) for name in rows.files)
    chunks = [
        activations(network, examples.inputs(chosen[start : start + CHUNK]), layers)
        for start in progress.track(range(0, len(chosen), CHUNK), f"batches of {CHUNK}")
    ]
    return {"rows.npy": chosen} | {
        _file(layer): np.concatenate([chunk[layer] for chunk in chunks]) for layer in layers
    }


def at_layer(extracted: Ref, layer: str) -> Ref:
    return extracted.only("rows.npy", _file(layer))


def load_activations(store: Store, extracted: Ref) -> Activations:
    by_layer = {
        name.removeprefix("layers/").removesuffix(".npy"): store.read(extracted, name)
        for name in extracted.files
        if name.startswith("layers/")
    }
    return Activations(store.read(extracted, "rows.npy"), by_layer)


def _file(layer: str) -> str:
    return f"layers/{layer}.npy"

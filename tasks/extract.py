"""A model and examples to cached activations."""

import numpy as np

from carscope import progress
from carscope.method.layers import activations
from carscope.storage.store import Ref
from carscope.tasks.cached import Files, Job, cached_task
from carscope.tasks.stored import Model, layer_file, load_examples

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
        layer_file(layer): np.concatenate([chunk[layer] for chunk in chunks]) for layer in layers
    }

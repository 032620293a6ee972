"""A model and examples to cached activations."""

import numpy as np

from carscope.method.layers import read
from carscope.storage.keys import Live
from carscope.storage.store import Ref
from carscope.tasks.cached import Files, Job, cached_task
from carscope.tasks.loading import load_network, load_pool
from carscope.tasks.stored import LOGITS, Model, layer_file


@cached_task
def extract(
    job: Job, model: Model | Live, data: Ref | Live, rows: Ref, layers: tuple[str, ...]
) -> Files:
    (chosen,) = (np.asarray(job.store.read(rows, name)) for name in rows.files)
    inputs = load_pool(job.store, data).inputs.take(chosen)
    found, logits = read(load_network(job, model), inputs, layers)
    return {"rows.npy": chosen, LOGITS: logits} | {layer_file(n): found[n] for n in layers}

"""The task that runs examples through the model and stores their activations."""

from functools import partial

import numpy as np

from carscope.errors import InputError
from carscope.model.activations import read, widths_of
from carscope.model.inputs import Inputs
from carscope.model.tap import Network
from carscope.storage.keys import InProcess
from carscope.storage.store import Ref
from carscope.tasks.runtime.caching import Files, Job, cached_task
from carscope.tasks.stored.files import LOGITS, ROWS, StoredModel, layer_file
from carscope.tasks.stored.loading import load_dataset, load_network
from carscope.team.names import GPU
from carscope.util import progress

SHARD_BYTES, MOST_ROWS = 100e6, 16_384


@cached_task(GPU)
def extract(
    job: Job,
    model: StoredModel | InProcess,
    data: Ref | InProcess,
    rows: Ref,
    layers: tuple[str, ...],
) -> Files:
    """Each shard is stored when it is done, so that a killed run resumes after the last."""
    (chosen,) = (np.asarray(job.store.read(rows, name)) for name in rows.files)
    network, inputs = load_network(job, model), load_dataset(job.store, data).inputs.take(chosen)
    widths = layer_widths(network, inputs, layers)
    # A power of two, as batch sizes mostly are.
    width = max(sum(widths.values()), 1)
    step = int(np.clip(2 ** np.floor(np.log2(SHARD_BYTES / 4 / width)), 2, MOST_ROWS))

    def shard(number: int) -> Files:
        with progress.part_of(number * step, len(inputs)):
            found, logits = read(
                network, inputs.take(slice(number * step, (number + 1) * step)), layers
            )
        for layer in layers:
            if found[layer].shape[1] != widths[layer]:
                raise InputError(
                    f"Layer {layer!r} changes size from one example to another. Give the examples "
                    "one size, or pool the layer."
                )
        return {f"{LOGITS}/{number:06}.npy": logits} | {
            layer_file(n, number): found[n] for n in layers
        }

    shards = [partial(shard, number) for number in range(-(-len(inputs) // step))]
    return {ROWS: chosen, **job.in_parts(shards)}


def layer_widths(network: Network, inputs: Inputs, layers: tuple[str, ...]) -> dict[str, int]:
    return widths_of(network, inputs.take([0, 0]), layers) if layers else {}

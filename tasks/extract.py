"""The task that runs examples through the model and stores their activations."""

from collections.abc import Iterator
from itertools import groupby

import numpy as np

from carscope.errors import InputError
from carscope.storage.keys import InProcess, key_of
from carscope.storage.store import Ref
from carscope.tasks.runtime.caching import Files, Job, ResumableParts, cached_task
from carscope.tasks.stored.files import LOGITS, ROWS, StoredModel, layer_folder
from carscope.tasks.stored.loading import load_dataset, load_network
from carscope.team.names import GPU
from carscope.util import progress
from carscope.util.discovery import Code

SHARD_BYTES, MOST_ROWS = 100e6, 16_384


@cached_task(GPU)
def extract(
    job: Job,
    model: StoredModel | InProcess,
    data: Ref | InProcess,
    rows: Ref,
    layers: tuple[str, ...],
) -> Files:
    """Each shard is stored when it is done, so that a killed run resumes after the last.

    A user's are kept by their content, a concept at a time, so one more concept runs only its own.
    """
    (chosen,) = (np.asarray(job.store.read(rows, name)) for name in rows.files)
    network, dataset = load_network(job, model), load_dataset(job.store, data)
    inputs = dataset.inputs.take(chosen)
    widths = network.widths(inputs.take([0, 0]), layers) if layers else {}
    # A power of two, as batch sizes mostly are.
    width = max(sum(widths.values()), 1)
    step = int(np.clip(2 ** np.floor(np.log2(SHARD_BYTES / 4 / width)), 2, MOST_ROWS))

    owners = [dataset.owners[row] if dataset.owners else "" for row in chosen]
    shards, code = [*_slices(owners, step)], Code(f"{__name__}:extract")
    keys = [
        key_of(code, model, layers, dataset.contents(chosen[places]))
        for places in shards
        if dataset.digests
    ]
    parts = ResumableParts(job.store, keys or job.part_keys(len(shards)))
    for number in parts.missing:
        with progress.part_of(shards[number].start, len(inputs)):
            hidden, logits = network.run(inputs.take(shards[number]), layers)
        for layer in (layer for layer in layers if hidden[layer].shape[1] != widths[layer]):
            raise InputError(
                f"Layer {layer!r} changes size from one example to another. Give the examples "
                "one size, or pool the layer."
            )
        parts.put(number, {LOGITS: logits} | {layer_folder(n): hidden[n] for n in layers})
    return {ROWS: chosen, **parts.files()}


def _slices(owners: list[str], step: int) -> Iterator[slice]:
    """Of up to ``step`` rows, each with one owner."""
    start = 0
    for _, rows in groupby(owners):
        end = start + len([*rows])
        yield from (slice(first, min(first + step, end)) for first in range(start, end, step))
        start = end

"""The task that runs examples through the model and stores their activations."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import groupby

import numpy as np

from carscope.errors import InputError
from carscope.storage.keys import InProcess, key_of
from carscope.storage.memory import KEPT
from carscope.storage.store import Ref, Store
from carscope.tasks.runtime.caching import Files, Job, ResumableParts, cached_task
from carscope.tasks.stored.files import LOGITS, ROWS, StoredModel, layer_folder
from carscope.tasks.stored.loading import load_dataset, load_network
from carscope.team.names import GPU
from carscope.util import progress
from carscope.util.discovery import Code

SHARD_BYTES, MOST_ROWS, MOST_ROWS_IF_HEAVY = 100e6, 16_384, 512


@dataclass(frozen=True)
class Sharing:
    """How a model's passes are shared: between workers, and between a scan, audit and repair."""

    is_heavy: bool = False
    identity: str = ""  # a user's model, whichever of its layers are read
    spare: Mapping[str, str] = field(default_factory=dict)  # layers to keep too, and their pooling


def _most_lots(
    store: Store, _model: object, _data: object, rows: Ref, _layers: object, sharing: Sharing
) -> int:
    (name,) = rows.files
    return max(len(store.read(rows, name)) // MOST_ROWS_IF_HEAVY, 1) if sharing.is_heavy else 1


@cached_task(GPU, _most_lots)
def extract(
    job: Job,
    model: StoredModel | InProcess,
    data: Ref | InProcess,
    rows: Ref,
    layers: tuple[str, ...],
    sharing: Sharing,
) -> Files:
    """Each shard is stored when it is done, so that a killed run resumes after the last.

    They are kept by their content, a layer and a concept at a time, so one more concept runs only
    its own examples. A shard is always run whole, so no figure depends on what was run before.
    """
    (chosen,) = (np.asarray(job.store.read(rows, name)) for name in rows.files)
    network, dataset = load_network(job, model), load_dataset(job.store, data)
    network = replace(network, pooling={**sharing.spare, **network.pooling})
    inputs, read = dataset.inputs.take(chosen), [*dict.fromkeys([*layers, *sharing.spare])]
    widths = network.widths(inputs.take([0, 0]), read) if read else {}
    # A power of two, as batch sizes mostly are.
    fitting = 2 ** np.floor(np.log2(SHARD_BYTES / 4 / max(sum(widths.values()), 1)))
    step = int(np.clip(fitting, 2, MOST_ROWS_IF_HEAVY if sharing.is_heavy else MOST_ROWS))
    owners = [dataset.owners[row] if dataset.owners else "" for row in chosen]
    shards, code = [*_slices(owners, step)], Code(f"{__name__}:extract")
    pooling = {layer_folder(layer): network.pooling.get(layer) for layer in read}

    @cache
    def shard_key(number: int) -> str:
        some = chosen[shards[number]]
        examples = dataset.contents(some) if dataset.digests else [data, some]
        return key_of(code, sharing.identity or model, examples)

    def key(number: int, folder: str) -> str:
        return KEPT * sharing.is_heavy + key_of(shard_key(number), folder, pooling.get(folder))

    folders = [LOGITS, *map(layer_folder, layers)]
    parts = ResumableParts(job.store, job.lot.of(len(shards)), folders, key)
    for number in parts.missing:
        with progress.part_of(shards[number].start, len(inputs)):
            hidden, logits = network.run(inputs.take(shards[number]), read)
        for layer in (layer for layer in layers if hidden[layer].shape[1] != widths[layer]):
            raise InputError(
                f"Layer {layer!r} changes size from one example to another. Give the examples "
                "one size, or pool the layer."
            )
        parts.put(number, {LOGITS: logits} | {layer_folder(n): hidden[n] for n in read})
    return {ROWS: chosen, **parts.files()}


def _slices(owners: list[str], step: int) -> Iterator[slice]:
    """Of up to ``step`` rows, each with one owner."""
    start = 0
    for _, rows in groupby(owners):
        end = start + len([*rows])
        yield from (slice(first, min(first + step, end)) for first in range(start, end, step))
        start = end

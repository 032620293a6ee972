"""The task that computes a wide layer's inner products once, for all its probes."""

from dataclasses import replace

import numpy as np
import pandas as pd

from carscope.probes.fast import shared_products
from carscope.probes.fast.stored_rows import WIDE
from carscope.storage.store import Ref
from carscope.tasks.runtime.caching import Files, Job, ResumableParts, Run, cached_task
from carscope.tasks.stored.files import PRODUCTS, SETS, StoredActivations, load_activations
from carscope.team.names import CPU
from carscope.util import progress

SAVING = 4  # how many times less work they must be than each set's own products


def with_products(run: Run, extracted: StoredActivations, sets: Ref) -> StoredActivations:
    """Add the wide layers' inner products, if the concept sets overlap enough to save work."""
    loaded, drawn = load_activations(run.store, extracted), run.store.read(sets, SETS)
    wide = [layer for layer in loaded.by_layer if loaded.width(layer) > WIDE]
    if not worth_sharing(drawn):
        return extracted
    refs = {n: products(run, f"inner products {n}", extracted.at(n), sets) for n in wide}
    return replace(extracted, products=refs)


def worth_sharing(sets: pd.DataFrame) -> bool:
    fitted = sets["row"][sets["role"] == "fit"]
    distinct = fitted.nunique()
    return distinct <= shared_products.MOST_FITTED and len(fitted) >= SAVING * distinct


@cached_task(CPU)
def products(job: Job, extracted: StoredActivations, sets: Ref) -> Files:
    loaded, drawn = load_activations(job.store, extracted), job.store.read(sets, SETS)
    (layer,) = loaded.by_layer.values()
    ids = np.unique(drawn.loc[drawn["role"] == "fit", "row"])
    fitted, centre = layer[loaded.positions(ids)], shared_products.centre_of(layer)

    tiles = [*shared_products.tiles(len(layer))]
    parts = ResumableParts(
        job.store, range(len(tiles)), [PRODUCTS], lambda n, _: f"{job.key}-part{n}"
    )
    for number in parts.missing:
        progress.display().advance(tiles[number].start, len(layer), "examples")
        centred = shared_products.centred_products(layer[tiles[number]], fitted, centre)
        parts.put(number, {PRODUCTS: centred})
    facts = {
        "ids": loaded.rows,
        "fitted": ids,
        "facts": shared_products.facts_of(layer, centre),
        "centre_norm": np.array([centre @ centre]),
    }
    return {f"{PRODUCTS}.safetensors": facts, **parts.files()}

"""TCAR when each subject is pasted on another scene (Appendix G)."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from carscope import progress
from carscope.arrays import Array, as_numpy
from carscope.examples import Activations
from carscope.fitting import ProbeKey
from carscope.method.head import Head
from carscope.method.inputs import Batch, Inputs, Source
from carscope.method.layers import read
from carscope.method.probe import Probe
from carscope.method.sources import as_batch
from carscope.method.tap import Network
from carscope.pool import Pool
from carscope.scenery import Scenery
from carscope.seeds import derive_seed
from carscope.studies._class_scores import agreement, class_cells, regions_of
from carscope.studies._findings import Findings, not_run
from carscope.studies._showing import as_arrays

SHOWN, BLOCK_BYTES = 5, 100e6


def run(
    model: Network,
    pool: Pool,
    truth: pd.DataFrame,
    sets: pd.DataFrame,
    activations: Activations,
    probes: Mapping[ProbeKey, Probe],
    scenery: Scenery | None,
    seed: int,
) -> Findings:
    if scenery is None:
        return not_run("background", "it needs each subject's outline, which only the cub case has")
    if not len(scenery.scenes):
        return not_run("background", "no scenes were given: name a folder with cub.scenes")
    head, layer = model.head or Head(), activations.deepest
    outlined = scenery.outlined_by(pool.scored) != ""
    rows, members = pool.scored[outlined], pool.members(head, activations)[outlined]
    if not len(rows):
        return not_run("background", "the data has neither masks nor bounding boxes")
    random = np.random.default_rng(derive_seed(seed, "scenes"))
    scenes = random.integers(len(scenery.scenes), size=len(rows))

    def original(places: Array) -> Array:
        return as_numpy(pool.inputs.batch(rows[places]).tensors()[0])

    def pasted(places: Array) -> Array:
        return scenery.pasted(original(places), rows[places], scenes[places])

    def load(places: Array) -> Batch:
        return as_batch(pasted(places), len(places))

    inputs, inside, logits = Inputs.of(Source(len(rows), load)), [], []
    step = max(2, int(BLOCK_BYTES / 4 / activations.width(layer)))
    for start in range(0, len(rows), step):
        block = slice(start, start + step)
        with progress.part_of(start, len(rows)):
            hidden, outputs = read(model, inputs.take(block), [layer])
        inside.append(regions_of(rows[block], pool, sets, activations, probes, hidden[layer]))
        logits.append(outputs)
    flags = {
        "tcar_original": regions_of(rows, pool, sets, activations, probes),
        "tcar": pd.concat(inside),
    }
    table = class_cells(flags, truth.iloc[rows], members, pool)
    table.insert(0, "layer", layer)

    def accuracy(outputs: Array) -> float:
        return float((head.predictions(outputs) == members).all(axis=1).mean())

    metrics = {
        "background/r_tcar": agreement(table, "tcar"),
        "background/r_tcar_original": agreement(table, "tcar_original"),
        "background/model_accuracy": accuracy(np.concatenate(logits)),
        "background/model_accuracy_original": accuracy(activations.logits(rows)),
    }
    kinds = pd.Series(scenery.outlined_by(rows), name="outline").value_counts().rename("examples")
    outlines = kinds.reset_index().assign(scenes=len(scenery.scenes))
    shown = random.permutation(len(rows))[:SHOWN]
    arrays = as_arrays("image", "original", original(shown)) | as_arrays(
        "image", "pasted", pasted(shown)
    )
    return Findings({"background": table, "background_outlines": outlines}, metrics, arrays)

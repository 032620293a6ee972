"""TCAR when each subject is pasted on another scene (Appendix G)."""

import numpy as np
import pandas as pd

from carscope.examples.base import Examples, Form, Recipient
from carscope.examples.selection import Selection
from carscope.paper.photographs import Scenery
from carscope.probes.fitted import FittedAudit
from carscope.studies.shared.class_scores import agreement, class_cells, regions_of
from carscope.studies.shared.display import as_arrays
from carscope.studies.shared.findings import Findings, not_run
from carscope.util import progress
from carscope.util.arrays import Array, as_numpy
from carscope.util.seeds import derive_seed

SHOWN, BLOCK_BYTES = 5, 100e6


def run(audit: FittedAudit, scenery: Scenery | None, seed: int) -> Findings:
    dataset, activations = audit.dataset, audit.activations
    if scenery is None:
        return not_run("background", "it needs each subject's outline, which only the cub case has")
    if not len(scenery.scenes):
        return not_run("background", "no scenes were given: name a folder with cub.scenes")
    kind, layer = audit.model.kind, activations.deepest
    outlined = scenery.outlined_by(dataset.scored) != ""
    rows, members = dataset.scored[outlined], audit.members[outlined]
    if not len(rows):
        return not_run("background", "the data has neither masks nor bounding boxes")
    random = np.random.default_rng(derive_seed(seed, "scenes"))
    scenes = random.integers(len(scenery.scenes), size=len(rows))

    def original(places: Array) -> Array:
        return as_numpy(dataset.inputs.batch(rows[places]).tensors()[0])

    def pasted(places: Array) -> Array:
        return scenery.pasted(original(places), rows[places], scenes[places])

    source = Examples(len(rows), lambda _: None, Recipient(), read_many=pasted)
    inputs, inside, logits = Selection.of(source), [], []
    step = max(2, int(BLOCK_BYTES / 4 / activations.width(layer)))
    for start in range(0, len(rows), step):
        block = slice(start, start + step)
        with progress.part_of(start, len(rows)):
            hidden, outputs = audit.model.run(inputs.take(block), [layer])
        inside.append(
            regions_of(rows[block], dataset, audit.sets, activations, audit.probes, hidden[layer])
        )
        logits.append(outputs)
    flags = {
        "tcar_original": regions_of(rows, dataset, audit.sets, activations, audit.probes),
        "tcar": pd.concat(inside),
    }
    table = class_cells(flags, audit.truth.iloc[rows], members, dataset)
    table.insert(0, "layer", layer)

    def accuracy(outputs: Array) -> float:
        return float((kind.predictions(outputs) == members).all(axis=1).mean())

    metrics = {
        "background/r_tcar": agreement(table, "tcar"),
        "background/r_tcar_original": agreement(table, "tcar_original"),
        "background/model_accuracy": accuracy(np.concatenate(logits)),
        "background/model_accuracy_original": accuracy(activations.logits(rows)),
    }
    kinds = pd.Series(scenery.outlined_by(rows), name="outline").value_counts().rename("examples")
    outlines = kinds.reset_index().assign(scenes=len(scenery.scenes))
    shown = random.permutation(len(rows))[:SHOWN]
    arrays = as_arrays(Form.IMAGE, "original", original(shown))
    arrays |= as_arrays(Form.IMAGE, "pasted", pasted(shown))
    return Findings({"background": table, "background_outlines": outlines}, metrics, arrays)

"""The examples that lie deepest inside each region, and nearest its edge."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from carscope.data.dataset import AuditDataset
from carscope.data.examples import Activations
from carscope.model.tap import Network
from carscope.probes.fitting import ProbeKey
from carscope.probes.probe import Probe
from carscope.studies.shared.display import as_arrays, example_values, kind_of, tokens_of
from carscope.usage.evidence import ContrastBuilder
from carscope.util.arrays import Array

EACH, MOST_PICTURED = 5, 12  # examples; concepts
COLUMNS = ["concept", "layer", "place", "row", "has_concept", "depth", "detail"]


def exemplars(
    model: Network,
    dataset: AuditDataset,
    activations: Activations,
    evidence: ContrastBuilder,
    probes: Mapping[ProbeKey, Probe],
) -> tuple[pd.DataFrame, dict[str, Array]]:
    """From each concept's first draw, at the layer where its region is most accurate."""
    records = []
    arrays: dict[str, Array] = {}
    for number, (concept, drawn) in enumerate(evidence.draws.items()):
        layer = evidence.best_layer[concept]
        depths = probes[ProbeKey(layer, concept, 0, "car")].decision_function(
            activations.of(layer, drawn.rows)
        )
        orders = {
            "deepest": np.argsort(-depths, kind="stable"),
            "edge": np.argsort(abs(depths), kind="stable"),
        }
        for place, order in orders.items():
            for rank, member in enumerate(order[:EACH]):
                row = int(drawn.rows[member])
                values = example_values(model.module, dataset.inputs, row)
                kind = kind_of(dataset.inputs, values)
                text = (
                    " ".join(tokens_of(model.module, dataset.inputs, row)) if kind == "text" else ""
                )
                has_concept = bool(drawn.has_concept[member])
                records.append((concept, layer, place, row, has_concept, depths[member], text))
                if kind in ("image", "series") and number < MOST_PICTURED:
                    arrays |= as_arrays(kind, f"{number}/{place}/{rank}", values[None])
    return pd.DataFrame(records, columns=COLUMNS), arrays

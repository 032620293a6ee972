"""The examples that lie deepest inside each region, and nearest its edge."""

import numpy as np
import pandas as pd

from carscope.concepts.sets import each_set
from carscope.examples.base import Form
from carscope.probes.fitted import FittedAudit
from carscope.probes.fitting import ProbeKey
from carscope.studies.shared.display import as_arrays, tokens_of
from carscope.util.arrays import Array

EACH, MOST_PICTURED = 5, 12  # examples; concepts
COLUMNS = ["concept", "layer", "place", "row", "has_concept", "depth", "detail"]


def exemplars(audit: FittedAudit, accuracy: pd.DataFrame) -> tuple[pd.DataFrame, dict[str, Array]]:
    """From each concept's first draw, at the layer where its region is most accurate."""
    model, dataset, records = audit.model, audit.dataset, []
    arrays: dict[str, Array] = {}
    regions = accuracy[accuracy["probe"] == "car"].set_index("layer")
    best = regions.groupby("concept")["accuracy"].idxmax()
    for number, drawn in enumerate(d for d in each_set(audit.sets, "fit") if d.repeat == 0):
        concept, layer = drawn.concept, best[drawn.concept]
        region = audit.probes[ProbeKey(layer, concept, 0, "car")]
        depths = region.decision_function(audit.activations.view(layer, drawn.rows))
        orders = {
            "deepest": np.argsort(-depths, kind="stable"),
            "edge": np.argsort(abs(depths), kind="stable"),
        }
        for place, order in orders.items():
            for rank, member in enumerate(order[:EACH]):
                row = int(drawn.rows[member])
                values = model.main_input(dataset.inputs, row)
                form = dataset.inputs.source().form_of(values)
                text = " ".join(tokens_of(model, dataset.inputs, row)) if form is Form.TEXT else ""
                has_concept = bool(drawn.has_concept[member])
                records.append((concept, layer, place, row, has_concept, depths[member], text))
                if form in (Form.IMAGE, Form.SERIES) and number < MOST_PICTURED:
                    arrays |= as_arrays(form, f"{number}/{place}/{rank}", values[None])
    return pd.DataFrame(records, columns=COLUMNS), arrays

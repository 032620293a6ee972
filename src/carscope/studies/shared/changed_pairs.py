"""The pairs whose outputs changed most, in the form in which the report shows them."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from carscope.effects.effect import Outputs
from carscope.studies.shared.display import shown_together
from carscope.util.arrays import Array

LISTED, PICTURED, MOST_PICTURED = 10, 4, 12  # pairs; pairs; concepts
COLUMNS = ["concept", "row", "label", "output_before", "output_after", "flipped", "before", "after"]


def changed_pairs(
    outputs: Outputs, concepts: Mapping[str, tuple[Array, int]]
) -> tuple[pd.DataFrame, dict[str, Array]]:
    """``concepts`` gives each one's pairs, and the class that its verdict is about."""
    kind, records = outputs.model.kind, []
    arrays: dict[str, Array] = {}
    for number, (concept, (pairs, label)) in enumerate(concepts.items()):
        pairs = np.unique(pairs, axis=1)
        after, before = map(outputs.responses, pairs)
        flips = kind.flips(outputs.logits(pairs[1]), outputs.logits(pairs[0]), outputs.spread)
        flips &= kind.has_classes
        sizes = abs(after - before)
        largest = sizes.max(axis=1) if kind.has_classes else sizes[:, label]
        for rank, place in enumerate(np.argsort(-largest, kind="stable")[:LISTED]):
            # The verdict's class, unless this pair's change lies mostly elsewhere.
            own = label if sizes[place, label] >= largest[place] / 2 else sizes[place].argmax()
            present, absent = pairs[:, place].tolist()
            texts, pictures = shown_together(
                outputs.model,
                outputs.dataset.inputs,
                [absent, present],
                f"{number}/{rank}",
            )
            figures = before[place, own], after[place, own], flips[place]
            records.append((concept, absent, outputs.dataset.classes[own], *figures, *texts))
            if rank < PICTURED and number < MOST_PICTURED:
                arrays |= pictures
    return pd.DataFrame(records, columns=COLUMNS), arrays

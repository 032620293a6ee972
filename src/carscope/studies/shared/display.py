"""Getting examples into the form in which the report shows them."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from carscope.effects.effect import Outputs
from carscope.examples.base import COLOURS, Form, Shown
from carscope.examples.rows import differences
from carscope.examples.selection import Selection
from carscope.models.base import Model
from carscope.util.arrays import Array

LISTED, PICTURED, MOST_PICTURED = 10, 4, 12  # pairs; pairs; concepts
COLUMNS = ["concept", "row", "label", "output_before", "output_after", "flipped", "before", "after"]


def as_arrays(form: Form, name: str, stack: Array) -> dict[str, Array]:
    """Lay out images as (count, colours, height, width), and series as (count, channels, time)."""
    if stack.ndim == (3 if form is Form.IMAGE else 2):
        stack = stack[:, None]
    elif form is Form.IMAGE and stack.shape[1] not in COLOURS:
        stack = np.moveaxis(stack, 3, 1)
    elif form is Form.SERIES and stack.shape[1] > stack.shape[2]:
        stack = stack.swapaxes(1, 2)
    return {f"{form}/{name}": stack.astype(np.float32)}


def tokens_of(model: Model, inputs: Selection, row: int) -> list[str]:
    return inputs.source(row).tokens(model.main_input(inputs, row).tolist())


def shown_together(
    model: Model, inputs: Selection, rows: list[int], name: str
) -> tuple[list[str], dict[str, Array]]:
    """Show two examples as texts, or else as arrays to draw."""
    raw = [*map(inputs.raw, rows)]
    texts, form, values = inputs.source().shown(raw) or _as_model_sees(model, inputs, rows)
    return [*texts], as_arrays(form, name, values) if form else {}


def _as_model_sees(model: Model, inputs: Selection, rows: list[int]) -> Shown:
    source, values = inputs.source(), [model.main_input(inputs, row) for row in rows]
    if (form := source.form_of(values[0])) is Form.TEXT:
        return Shown([" ".join(tokens_of(model, inputs, row)) for row in rows])
    if form is None or values[0].shape != values[1].shape:
        return Shown()
    if form is Form.TABLE:
        names = source.feature_names or [f"column {n}" for n in range(len(values[0]))]
        return Shown(differences(*(dict(zip(names, row, strict=True)) for row in values)))
    return Shown(form=form, values=np.stack(values))


def changed_pairs(
    outputs: Outputs, concepts: Mapping[str, tuple[Array, int]]
) -> tuple[pd.DataFrame, dict[str, Array]]:
    """Show the pairs that changed most. ``concepts`` gives pairs and their verdict's class."""
    model, inputs, kind, records = outputs.model, outputs.dataset.inputs, outputs.model.kind, []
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
            cell = label if sizes[place, label] >= largest[place] / 2 else sizes[place].argmax()
            present, absent = pairs[:, place].tolist()
            texts, pictures = shown_together(model, inputs, [absent, present], f"{number}/{rank}")
            figures = before[place, cell], after[place, cell], flips[place]
            records.append((concept, absent, outputs.dataset.classes[cell], *figures, *texts))
            if rank < PICTURED and number < MOST_PICTURED:
                arrays |= pictures
    return pd.DataFrame(records, columns=COLUMNS), arrays

"""Getting examples into the form in which the report shows them."""

import numpy as np

from carscope.examples.base import COLOURS, Form, Shown
from carscope.examples.rows import differences
from carscope.examples.selection import Selection
from carscope.models.base import Model
from carscope.util.arrays import Array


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

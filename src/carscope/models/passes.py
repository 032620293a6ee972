"""Collecting and checking what passes of a model give."""

import numpy as np
import torch

from carscope.errors import InputError
from carscope.examples.selection import Selection
from carscope.outputs.head import RULED_OUT
from carscope.util.arrays import Array
from carscope.util.wording import listed

Results = dict[str, torch.Tensor]  # of one batch: by layer, and the logits under OUTPUT
OUTPUT = "<output>"
DEPENDS_ON_BATCH = (
    "depend on the others in its batch. If the model takes (time, examples, ...), set "
    "sequence_first. If it reads padding, give it a mask or pad every example to one length. If "
    "it normalises by the batch, give it running statistics."
)


def require_alike(
    together: Results,
    again: Results,
    apart: list[Results],
    rounding: tuple[float, float],
    cause: str,
) -> None:
    """Compare a batch's results with those of a second pass, and of each example in its own batch.

    ``rounding`` is what may differ, as shares of the results' spread and of their size. ``cause``
    ends the message about an example whose results depend on its batch.
    """
    for name, values in together.items():
        if not values.isfinite().all():
            continue  # the full pass names the examples
        where = "the output" if name == OUTPUT else f"layer {name!r}"
        spread, size = (values - values.mean(dim=0)).abs().max(), values[values > RULED_OUT].abs()
        limit = rounding[0] * spread + rounding[1] * size.max()
        if (again[name] - values).abs().max() > limit:
            raise InputError(
                f"The model gives other values at {where} on every pass, even in evaluation mode. "
                "Switch off its sampling, or pass training=self.training to its dropout."
            )
        if any(alone[name].shape[1] != values.shape[1] for alone in apart):
            raise InputError(
                f"The size of {where} changes with the padding. Set its pooling to masked_mean, "
                "max, first or last."
            )
        if (torch.stack([alone[name][0] for alone in apart]) - values).abs().max() > limit:
            raise InputError(f"An example's values at {where} {cause}")


def require_finite(values: Array, what: str, inputs: Selection) -> None:
    bad = np.flatnonzero(~np.isfinite(values).all(axis=tuple(range(1, values.ndim))))
    if len(bad):
        names = listed([*map(inputs.described, bad[:6].tolist()), *[""] * (len(bad) - 6)])
        raise InputError(
            f"{len(bad)} of {len(values)} examples have NaN or infinite {what}: "
            f"{names}. Check those for missing values, and the model's "
            "weights and precision."
        )


def fill(
    arrays: dict[str, Array], layer: str, rows: Array, values: Array, inputs: Selection
) -> None:
    if layer not in arrays:
        arrays[layer] = np.empty((len(inputs), values.shape[1]), values.dtype)
    if values.shape[1] != arrays[layer].shape[1]:
        raise InputError(
            f"Layer {layer!r} has {values.shape[1]:,} values for {inputs.described(rows[0])} and "
            f"{arrays[layer].shape[1]:,} for earlier examples. Give the examples one size, or set "
            "the layer's pooling to mean, masked_mean, max, first or last."
        )
    arrays[layer][rows] = values

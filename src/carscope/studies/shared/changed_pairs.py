"""The pairs whose outputs changed most, in the form in which the report shows them."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import torch
from PIL import Image
from torch import nn
from torch.nn.utils.rnn import pad_sequence

from carscope.effects.effect import Outputs
from carscope.pytorch.batch import Inputs
from carscope.studies.shared.display import as_arrays, example_values, kind_of, tokens_of
from carscope.util.arrays import Array
from carscope.util.pixels import as_seen
from carscope.util.wording import listed

LISTED, PICTURED, MOST_PICTURED, THUMBNAIL = 10, 4, 12, 224  # pairs; pairs; concepts; pixels
WAVEFORM = 2000  # samples drawn
COLUMNS = ["concept", "row", "label", "output_before", "output_after", "flipped", "before", "after"]


def changed_pairs(
    outputs: Outputs, concepts: Mapping[str, tuple[Array, int]]
) -> tuple[pd.DataFrame, dict[str, Array]]:
    """``concepts`` gives each one's pairs, and the class that its verdict is about."""
    kind, records = outputs.network.kind, []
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
                outputs.network.module,
                outputs.dataset.inputs,
                [absent, present],
                f"{number}/{rank}",
            )
            figures = before[place, own], after[place, own], flips[place]
            records.append((concept, absent, outputs.dataset.classes[own], *figures, *texts))
            if rank < PICTURED and number < MOST_PICTURED:
                arrays |= pictures
    return pd.DataFrame(records, columns=COLUMNS), arrays


def shown_together(
    model: nn.Module, inputs: Inputs, rows: list[int], name: str
) -> tuple[list[str], dict[str, Array]]:
    """Two examples as text, or else as arrays to draw."""
    raw: list[Any] = [inputs.raw(row) for row in rows]
    if all(isinstance(example, str) for example in raw):
        return raw, {}
    if (given := inputs.sources[0].raw) and given.table is not None:
        return _differences(*map(dict, raw)), {}
    if all(isinstance(example, Image.Image) for example in raw):
        raw = as_seen(raw)
        small = raw[0].copy()
        small.thumbnail((THUMBNAIL, THUMBNAIL))
        stack = np.stack([np.asarray(image.resize(small.size)) for image in raw])
        return ["", ""], as_arrays("image", name, np.moveaxis(stack, 3, 1) / 255)
    if inputs.sources[0].kind == "audio":
        step = -(-max(map(len, raw)) // WAVEFORM)
        clips = pad_sequence([torch.tensor(clip[::step]) for clip in raw], batch_first=True)
        return ["", ""], as_arrays("series", name, clips.numpy())
    if inputs.batch([0]).given and not hasattr(raw[0], "dtype"):
        return [*map(str, raw)], {}
    if inputs.batch([0]).given and getattr(raw[0].dtype, "kind", "") in ("O", "U"):
        return _differences(*({f"column {n}": v for n, v in enumerate(own)} for own in raw)), {}
    values = [example_values(model, inputs, row) for row in rows]
    kind, alike = kind_of(inputs, values[0]), values[0].shape == values[1].shape
    if kind == "text":
        return [" ".join(tokens_of(model, inputs, row)) for row in rows], {}
    if kind == "table" and alike:
        names = inputs.sources[0].features or [f"column {n}" for n in range(len(values[0]))]
        return _differences(*(dict(zip(names, own, strict=True)) for own in values)), {}
    return ["", ""], as_arrays(kind, name, np.stack(values)) if kind and alike else {}


def _differences(before: dict[Any, Any], after: dict[Any, Any]) -> list[str]:
    def text(value: Any) -> str:
        return f"{value:.4g}" if isinstance(value, float | np.floating) else str(value)

    changed = [name for name in before if text(before[name]) != text(after.get(name))]
    return [
        listed(f"{name} = {text(row.get(name))}" for name in changed) for row in (before, after)
    ]

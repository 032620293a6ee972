"""A Hugging Face ``datasets.Dataset``: raw, tokenised, or a table."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch.utils.data import IterableDataset

from carscope.errors import InputError
from carscope.examples.base import Examples, Recipient
from carscope.examples.datasets import LABEL_KEYS, open_dataset
from carscope.examples.items import Items
from carscope.examples.tables import Rows
from carscope.pytorch.batch import positional
from carscope.pytorch.modules import unwrapped

TOKEN_KEYS = ("input_ids", "token_type_ids", "attention_mask")


class HubDataset(Items):
    @classmethod
    def of(cls, values: Any, what: str, recipient: Recipient) -> Examples | None:
        # A user's own package may be called datasets too.
        is_ours = type(values).__module__.startswith("datasets.")
        if not (is_ours and hasattr(values, "column_names")) or isinstance(values, IterableDataset):
            return None
        if isinstance(values, Mapping):
            raise InputError(f'{what} holds several splits. Pass one, such as dataset["test"].')
        items = open_dataset(values, what, recipient)
        assert items
        first = items.read(0)
        label = next((key for key in LABEL_KEYS if key in first), None)
        cells = [cell for key, cell in first.items() if key != label]
        if "input_ids" in first and recipient.module is not None:
            padded = replace(items, collate=_padding(recipient, first, label))
            return cls.from_dataset(padded, what, recipient)
        is_text = len(cells) == 1 and isinstance(cells[0], str)
        if is_text or getattr(recipient.preprocess, "spell", None):
            return cls.from_dataset(items, what, recipient)
        if all(cell is None or np.isscalar(cell) for cell in cells):
            frame = pd.DataFrame(values[:])  # with_format would undo a transform
            rows = Rows.from_frame(frame.drop(columns=label or []), recipient)
            read_label = frame[label].to_numpy().__getitem__ if label else None
            return replace(rows, read_label=read_label, classes=items.classes)
        has_lists = any(isinstance(cell, list) for cell in cells)
        has_images = any(hasattr(cell, "getbands") for cell in cells)
        if has_lists and not has_images and values.format["type"] is None:
            items = replace(items, dataset=values.with_format("torch", columns=[*first]))
        return cls.from_dataset(items, what, recipient)


def _padding(recipient: Recipient, first: Mapping[str, Any], label: str | None) -> Any:
    """Make a function that pads tokenised items, and leaves out what the model does not take."""
    names = positional(unwrapped(recipient.module))
    taken = {name for name, is_required in names.items() if is_required or name not in LABEL_KEYS}
    keys = [key for key in first if key in taken or key in TOKEN_KEYS]
    pad = getattr(recipient.preprocess, "pad", None)

    def collate(items: list[Any]) -> dict[str, Any]:
        tokens = {key: [np.asarray(item[key]).tolist() for item in items] for key in keys}
        if pad is None and len({*map(len, tokens["input_ids"])}) > 1:
            raise InputError(
                "The tokenised texts differ in length. Pass their tokenizer as preprocess."
            )
        tensors = pad(tokens) if pad else {key: torch.tensor(rows) for key, rows in tokens.items()}
        labels = {label: [np.asarray(item[label])[()] for item in items]} if label else {}
        return {**labels, **tensors}

    return collate

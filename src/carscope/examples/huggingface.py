"""A Hugging Face ``datasets.Dataset``: raw, tokenised, or a table."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch.utils.data import IterableDataset

from carscope.errors import InputError
from carscope.examples.base import Examples, Recipient
from carscope.examples.datasets import LABEL_KEYS, open_dataset
from carscope.examples.items import Items
from carscope.examples.tables import Rows


class HubDataset(Items):
    @classmethod
    def of(cls, values: Any, what: str, recipient: Recipient) -> Examples | None:
        if not type(values).__module__.startswith("datasets.") or isinstance(
            values, IterableDataset
        ):
            return None
        if isinstance(values, Mapping):
            raise InputError(f'{what} holds several splits. Pass one, such as dataset["test"].')
        items = open_dataset(values, what, recipient)
        assert items
        first = items.read(0)
        label = next((key for key in LABEL_KEYS if key in first), None)
        cells = [cell for key, cell in first.items() if key != label]
        if "input_ids" in first and recipient.module is not None:
            return cls.from_dataset(
                replace(items, collate=_padding(recipient, label)), what, recipient
            )
        are_texts = all(isinstance(cell, str) for cell in cells) and len(cells) == 1
        takes_texts = getattr(recipient.preprocess, "spell", None)
        if all(cell is None or np.isscalar(cell) for cell in cells) and not (
            are_texts or takes_texts
        ):
            frame = values.with_format("pandas")[:]
            rows = Rows.from_frame(frame.drop(columns=label or []), recipient)
            read_label = frame[label].to_numpy().__getitem__ if label else None
            return replace(rows, read_label=read_label, classes=items.classes)
        if any(isinstance(cell, list) for cell in cells) and not takes_texts:
            items = replace(items, dataset=values.with_format("torch"))
        return cls.from_dataset(items, what, recipient)


def _padding(recipient: Recipient, label: str | None) -> Any:
    """Make a function that pads tokenised items, and leaves out their other columns."""
    pad = getattr(recipient.preprocess, "pad", None)

    def collate(items: list[Any]) -> dict[str, Any]:
        keys = [key for key in ("input_ids", "token_type_ids", "attention_mask") if key in items[0]]
        tokens = {key: [np.asarray(item[key]).tolist() for item in items] for key in keys}
        if pad is None and len({*map(len, tokens["input_ids"])}) > 1:
            raise InputError(
                "The tokenised texts differ in length. Pass their tokenizer as preprocess."
            )
        tensors = pad(tokens) if pad else {key: torch.tensor(rows) for key, rows in tokens.items()}
        return {**tensors, **({label: np.array([item[label] for item in items])} if label else {})}

    return collate

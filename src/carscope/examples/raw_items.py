"""A Dataset's items that ``preprocess`` has yet to turn into tensors."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch.utils.data import ConcatDataset, Subset

from carscope.errors import InputError
from carscope.examples.collating import Collator

LABEL_KEYS = ("label", "labels", "target", "targets", "y")


@dataclass(frozen=True)
class ItemParts:
    """Where an item has its example and its label. An item that is its example has neither key."""

    kind: str  # "text", "image" or "audio"
    example_key: Any = None
    label_key: Any = None

    def example(self, item: Any) -> Any:
        example = item if self.example_key is None else item[self.example_key]
        return np.asarray(example) if self.kind == "audio" else example

    def labels(self, items: list[Any]) -> Any:
        if self.label_key is None:
            return None
        return np.array([np.asarray(item[self.label_key]) for item in items])


def raw_parts(item: Any, preprocess: Callable[[Any], Any], what: str) -> ItemParts | None:
    """None unless the item is a text, an image or a clip, with or without a label."""
    if isinstance(item, Mapping):
        label = next((key for key in LABEL_KEYS if key in item), None)
        members = {key: member for key, member in item.items() if key != label}
        kinds = {key: kind for key, member in members.items() if (kind := _kind(member))}
        if "image" in kinds.values():  # any text beside it is its name
            kinds = {key: kind for key, kind in kinds.items() if kind == "image"}
        elif members.keys() - kinds.keys() and not isinstance(preprocess, Collator):
            return None  # a table's row
        if not kinds or any(map(torch.is_tensor, members.values())):
            return None
        if len(kinds) == 1:
            ((key, kind),) = kinds.items()
            return ItemParts(kind, key, label)
    else:
        parts = item if isinstance(item, tuple | list) else (item,)
        if not (kind := _kind(parts[0]) or _kind_for_processor(parts[0], preprocess)):
            return None
        if parts is not item:
            return ItemParts(kind)
        if len(parts) == 1 or (len(parts) == 2 and not hasattr(parts[1], "getbands")):
            return ItemParts(kind, 0, 1 if parts[1:] else None)
    raise InputError(
        f"preprocess takes one text or image, and the items of {what} have more than that and a "
        "label. Keep just those, or have the Dataset return the model's inputs."
    )


def still_needed(data: Any, preprocess: Callable[[Any], Any], what: str) -> bool:
    """Whether ``preprocess`` applies to items that are tensors, or is only for other examples."""
    if isinstance(preprocess, Collator):  # which takes no tensors
        return False
    while isinstance(data, Subset | ConcatDataset):
        data = data.dataset if isinstance(data, Subset) else data.datasets[0]
    if any(value is preprocess for value in getattr(data, "__dict__", {}).values()):
        return False
    if getattr(data, "transform", None) is not None:
        raise InputError(
            f"{what} has its own transform, and preprocess is another, so it is not known whether "
            "both apply. Give the Dataset the whole transform, and leave preprocess out or pass "
            "that same object."
        )
    return True


def _kind(example: Any) -> str:
    return "text" if isinstance(example, str) else "image" if hasattr(example, "getbands") else ""


def _kind_for_processor(example: Any, preprocess: Any) -> str:
    """A Hugging Face processor also takes arrays of samples, or of bytes."""
    if not (isinstance(preprocess, Collator) and isinstance(example, np.ndarray | torch.Tensor)):
        return ""
    if preprocess.sample_rate:
        return "audio" if example.ndim == 1 else ""
    return "image" if example.ndim == 3 and str(example.dtype).endswith("uint8") else ""

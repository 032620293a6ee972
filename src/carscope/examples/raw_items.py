"""A Dataset's items that are texts, images or clips, which ``preprocess`` has yet to get."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from carscope.errors import InputError
from carscope.examples.audio import Clips
from carscope.examples.base import Collator, Examples, Recipient
from carscope.examples.datasets import LABEL_KEYS, OpenDataset
from carscope.examples.images import Images
from carscope.examples.text_pairs import SAMPLE, TextPairs, are_sentences, end_in_labels
from carscope.examples.texts import Texts


def raw_examples(items: OpenDataset, what: str, recipient: Recipient) -> Examples | None:
    """Read the items as a list of their examples is read, or return None if they are tensors."""
    first = items.read(0)
    if isinstance(first, Mapping):
        label_key: Any = next((key for key in LABEL_KEYS if key in first), None)
        kind, keys = _among_named({k: v for k, v in first.items() if k != label_key}, recipient)
    else:
        members = first if isinstance(first, tuple | list) else [first]
        kind = _kind(members[0]) or _kind_for_processor(members[0], recipient.preprocess)
        keys = [0, 1] if members[1:] and _is_second_example(kind, items, recipient) else [0]
        label_key = len(keys) if len(members) > len(keys) else None
    if kind is None:
        return None
    is_pair = kind is Texts and len(keys) == 2
    if is_pair and isinstance(first, Mapping):
        sample = [*map(items.read, range(min(SAMPLE, len(items.indices))))]
        is_pair = all(are_sentences([item[key] for item in sample]) for key in keys)
    if keys[1:] and not is_pair:
        raise InputError(
            f"preprocess takes one image, text or pair of sentences, and the items of {what} "
            "have more. Keep just those and a label, or have the Dataset return the "
            "model's inputs."
        )

    def read(index: int) -> Any:
        item = items.read(index)
        parts = [item[key] for key in keys] if isinstance(item, Mapping | tuple | list) else [item]
        return np.asarray(parts[0]) if kind is Clips else tuple(parts) if keys[1:] else parts[0]

    def read_label(index: int) -> Any:
        return None if label_key is None else np.asarray(items.recalled(index)[label_key])[()]

    examples = (TextPairs if keys[1:] else kind)(len(items.indices), read, recipient)
    examples = replace(examples, read_label=read_label, classes=items.classes)
    return examples.in_usual_mode() if isinstance(examples, Images) else examples


def _among_named(
    members: Mapping[Any, Any], recipient: Recipient
) -> tuple[type[Examples] | None, list[Any]]:
    """The kind of example in a dict without its label, and the keys that hold it."""
    if any(map(torch.is_tensor, members.values())):
        return None, []
    if images := [key for key, member in members.items() if _kind(member) is Images]:
        return Images, images  # any text beside one is its name
    texts = [key for key, member in members.items() if _kind(member) is Texts]
    is_row = len(texts) < len(members) and not isinstance(recipient.preprocess, Collator)
    return (Texts, texts) if texts and not is_row else (None, [])


def _is_second_example(
    kind: type[Examples] | None, items: OpenDataset, recipient: Recipient
) -> bool:
    """Whether a tuple's second member is no label. Whatever follows the label is ignored."""
    if kind is not _kind(items.recalled(0)[1]):
        return False
    every = map(items.read, range(len(items.indices)))
    return kind is not Texts or not end_in_labels([item[:2] for item in every], recipient)


def _kind(example: Any) -> type[Examples] | None:
    return Texts if isinstance(example, str) else Images if hasattr(example, "getbands") else None


def _kind_for_processor(example: Any, preprocess: Any) -> type[Examples] | None:
    """A Hugging Face processor also takes arrays of samples, or of bytes."""
    if not (isinstance(preprocess, Collator) and isinstance(example, np.ndarray | torch.Tensor)):
        return None
    if preprocess.sample_rate:
        return Clips if example.ndim == 1 else None
    return Images if example.ndim == 3 and str(example.dtype).endswith("uint8") else None

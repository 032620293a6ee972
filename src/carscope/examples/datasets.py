"""Opening a Dataset, a DataLoader or a list of items, and finding the names of its classes."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import count, islice
from typing import Any

import numpy as np
from torch.utils.data import DataLoader, Dataset, IterableDataset, default_collate

from carscope.errors import InputError
from carscope.examples.base import Recipient
from carscope.pytorch.nested import is_graph
from carscope.util.arrays import as_numpy

LONGEST_STREAM = 200_000  # examples of an IterableDataset, which are held in memory
LABEL_KEYS = ("label", "labels", "target", "targets", "y")


@dataclass(eq=False)
class OpenDataset:
    dataset: Any
    indices: Sequence[int]
    collate: Callable[[list[Any]], Any] | None  # a loader's own
    classes: Sequence[str]
    _last: tuple[int, Any] = (-1, None)

    def read(self, index: int) -> Any:
        self._last = index, (item := self.dataset[self.indices[index]])
        return item

    def recalled(self, index: int) -> Any:
        """Return the item without reading it again, if it was the last one read."""
        place, item = self._last  # at once, as another thread may read the next
        return item if place == index else self.read(index)


def open_dataset(data: Any, what: str, recipient: Recipient) -> OpenDataset | None:
    """Return None unless ``data`` holds items. A Dataset is collated as the audited one is."""
    # A list of (input, label) items is a Dataset in all but name. Only a module needs them parted.
    is_listed = (
        isinstance(data, list)
        and recipient.module is not None
        and (isinstance(data[0], tuple | Mapping) or is_graph(data[0]))
    )
    if not (is_listed or isinstance(data, DataLoader | Dataset) or hasattr(data, "column_names")):
        return None
    dataset: Any = data.dataset if isinstance(data, DataLoader) else data
    if isinstance(data, DataLoader) and data.batch_sampler is None:
        raise InputError(f"{what} has batch_size=None. Pass a Dataset of single examples.")
    if isinstance(dataset, IterableDataset):
        dataset = list(islice(dataset, LONGEST_STREAM + 1))
        if len(dataset) > LONGEST_STREAM:
            raise InputError(f"{what} streams over {LONGEST_STREAM:,} examples. Pass a sample.")
    # A sampler that shuffles is ignored, but one that picks a subset is not.
    sampler = getattr(data, "sampler", None)
    is_subset = isinstance(sampler, list | range | np.ndarray)
    subset = sampler if is_subset else getattr(sampler, "indices", None)
    indices = range(len(dataset)) if subset is None else [int(index) for index in subset]
    loader = data if isinstance(data, DataLoader) else recipient.audited
    collate: Any = loader.collate_fn if isinstance(loader, DataLoader) else default_collate
    if not indices:
        raise InputError(f"{what} is empty. Pass at least one example.")
    collate = None if collate is default_collate else collate
    return OpenDataset(dataset, indices, collate, _classes(data, recipient.labels))


def _classes(inputs: Any, labels: Any) -> list[str]:
    """What a dataset's own labels stand for, if they are the labels and are positions in a list."""
    while not hasattr(inputs, "classes") and hasattr(inputs, "dataset"):  # a loader or a subset
        inputs = inputs.dataset
    names = getattr(inputs, "classes", None)
    if isinstance(features := getattr(inputs, "features", None), Mapping):  # Hugging Face's
        label = features.get("label", features.get("labels"))
        names = getattr(getattr(label, "feature", label), "names", None)  # it may be a list of them
    if not isinstance(names, list) or getattr(inputs, "target_transform", None):
        return []
    renumbered = [*getattr(inputs, "class_to_idx", {}).items()] not in ([], [*zip(names, count())])
    if labels is not None and not np.array_equal(as_numpy(labels), getattr(inputs, "targets", ())):
        return []
    return [] if renumbered else [*map(str, names)]

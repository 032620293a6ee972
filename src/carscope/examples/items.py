"""Reading a Dataset or DataLoader: how its items make a batch, and which part is the label."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import nn
from torch.utils.data import DataLoader, IterableDataset, default_collate

from carscope.errors import InputError, user_code
from carscope.examples.collating import as_batch
from carscope.examples.raw_examples import stacked_items
from carscope.examples.raw_items import LABEL_KEYS
from carscope.pytorch.batch import LENGTHS, Batch, RawExamples, Source, is_among, positional
from carscope.pytorch.modules import borrowed
from carscope.pytorch.nested import is_graph, tensors_in
from carscope.pytorch.out_of_memory import is_out_of_memory
from carscope.util.arrays import as_numpy

LONGEST_STREAM = 200_000  # examples of an IterableDataset, which are held in memory
SAMPLE = 32  # items


@dataclass(frozen=True, eq=False)
class Items:
    dataset: Any
    indices: Sequence[int]
    collate: Callable[[list[Any]], Any] | None  # a loader's own

    def read(self, index: int) -> Any:
        return self.dataset[self.indices[index]]


def from_dataset(
    model: nn.Module,
    items: Items,
    what: str,
    labels: Any,
    inputs: int,
    preprocess: Callable[[Any], Any] | None = None,
) -> Source:
    """``inputs`` is how many of an item's members the model takes, if that is known.

    ``preprocess`` gets a batch without its labels: one tensor, or a tuple or dict of them.
    """
    dataset, indices, first = items.dataset, items.indices, items.read(0)
    arranged = _arranged(model, items.collate or _usual_collate(first, what), first)
    places = np.unique(np.linspace(0, len(indices) - 1, SAMPLE).astype(int))
    has_label = (
        len(arranged([first] * 2).args) > inputs
        if inputs and not preprocess
        else _ends_in_label(
            model,
            arranged([first] * 2),
            lambda: arranged([dataset[indices[place]] for place in places]),
            np.asarray(labels)[places]
            if labels is not None and len(labels) == len(indices)
            else None,
        )
    )
    keys = [key for key in LABEL_KEYS if not positional(model).get(key)]

    def labelled(items: list[Any]) -> Batch:
        batch = arranged(items)
        if has_label:
            return replace(batch, args=batch.args[:-1], labels=batch.args[-1])
        if key := next((key for key in keys if key in batch.kwargs), None):
            rest = {name: value for name, value in batch.kwargs.items() if name != key}
            return replace(batch, kwargs=rest, labels=batch.kwargs[key])
        return batch

    def batch_of(items: list[Any]) -> Batch:
        batch = labelled(items)
        if preprocess is None:
            return batch
        given = dict(batch.kwargs) or (batch.args if batch.args[1:] else batch.args[0])
        remedy = "If the items are the model's input already, leave preprocess out"
        with user_code(f"preprocess, on a batch of {what},", remedy):
            made = as_batch(preprocess(given), batch.size)
        return replace(batch, args=made.args, kwargs=made.kwargs)

    raw = RawExamples(items.read, batch_of)
    source = Source.of(len(indices), raw)
    return (
        replace(source, raw=_less_label(raw, first))
        if has_label and isinstance(first, tuple | list)
        else source
    )


def items_of(data: Any, what: str, like: Any) -> Items:
    """A Dataset is collated as the DataLoader ``like`` does it, if there is one."""
    dataset: Any = data.dataset if isinstance(data, DataLoader) else data
    if isinstance(data, DataLoader) and data.batch_sampler is None:
        raise InputError(f"{what} has batch_size=None. Pass a Dataset of single examples.")
    if isinstance(dataset, IterableDataset):
        dataset = list(islice(dataset, LONGEST_STREAM + 1))
        if len(dataset) > LONGEST_STREAM:
            raise InputError(f"{what} streams over {LONGEST_STREAM:,} examples. Pass a sample.")
    # A sampler that shuffles is ignored, but one that picks a subset is not.
    subset = getattr(getattr(data, "sampler", None), "indices", None)
    if isinstance(getattr(data, "sampler", None), list | range | np.ndarray):
        subset = data.sampler
    indices = range(len(dataset)) if subset is None else [int(index) for index in subset]
    loader = data if isinstance(data, DataLoader) else like
    collate = loader.collate_fn if isinstance(loader, DataLoader) else default_collate
    return Items(dataset, indices, None if collate is default_collate else collate)


def _usual_collate(first: Any, what: str) -> Callable[[list[Any]], Any]:
    if is_graph(first):
        from torch_geometric.data import Batch as Graphs

        return Graphs.from_data_list
    return lambda items: stacked_items(items, what)


def _arranged(
    model: nn.Module, collate: Callable[[list[Any]], Any], first: Any
) -> Callable[[list[Any]], Batch]:
    """Collating, with the examples first in every tensor that has a dimension for them."""

    def collated(items: list[Any]) -> Batch:
        value = collate(items)
        return (
            _of_graphs(model, value, len(items)) if is_graph(value) else as_batch(value, len(items))
        )

    # A collating function may put time first, as pad_sequence does unless told otherwise.
    two, three = (collated([first] * size).tensors() for size in (2, 3))
    grown = [
        [
            (axis, *sizes)
            for axis, sizes in enumerate(zip(a.shape, b.shape, strict=True))
            if sizes[0] != sizes[1]
        ]
        for a, b in zip(two, three, strict=True)
    ]
    if any(axes not in ([], [(0, 2, 3)], [(1, 2, 3)]) for axes in grown):
        return lambda items: replace(collated(items), joined=True)

    def arranged(items: list[Any]) -> Batch:
        batch = collated(items)
        chosen = [t for t, axes in zip(batch.tensors(), grown, strict=True) if axes == [(1, 2, 3)]]
        batch = batch.map(lambda t: t.transpose(0, 1) if is_among(t, chosen) else t)
        return replace(batch, sequence_first=True)

    return arranged if [(1, 2, 3)] in grown else collated


def _of_graphs(model: nn.Module, graphs: Any, size: int) -> Batch:
    """The model takes the batch itself, or its attributes by name."""
    labels, names = getattr(graphs, "y", None), positional(model)
    labels = labels if labels is not None and len(labels) == size else None
    attributes = {name: graphs[name] for name in names if name in graphs and name != "y"}
    required = {name for name, needed in names.items() if needed}
    if len(attributes) > 1 and required <= attributes.keys():
        return Batch((), attributes, size, labels=labels, joined=True)
    return Batch((graphs,), {}, size, labels=labels, joined=True)


def _ends_in_label(model: nn.Module, two: Batch, sample: Callable[[], Batch], given: Any) -> bool:
    """Whether an item's last member is its label, where it could also be an optional input."""
    names = positional(model)
    if len(two.args) <= max(1, sum(names.values())):
        return False
    name = [*names, *[""] * len(two.args)][len(two.args) - 1]
    if name in ("", *LABEL_KEYS) or not torch.is_tensor(two.args[-1]):
        return True
    batch = sample()
    last, first = batch.args[-1], batch.tensors()[0]
    if last[0].numel() > 1:
        by_position = last.shape[:2] == first.shape[:2] and not first.is_floating_point()
        return not by_position and last[0].numel() == _outputs(
            model, replace(two, args=two.args[:-1])
        )
    if given is not None and given.size == len(given):
        # With labels given apart, it is a label only if it is those, under any names.
        codes = [pd.factorize(np.ravel(values))[0] for values in (as_numpy(last), given)]
        return bool((codes[0] == codes[1]).all())
    longest = max(first.shape[1:], default=0)
    return not (name in LENGTHS and last.min() > 0 and longest / 2 < last.max() <= longest)


def _outputs(model: nn.Module, batch: Batch) -> int:
    """How many values the model gives for an example, or 0 if it fails on this batch."""
    try:
        with borrowed(model) as inner, torch.no_grad():
            return (
                next(iter(tensors_in(batch.placed(inner).run(inner)).values())).numel()
                // batch.size
            )
    except (RuntimeError, TypeError, ValueError, AttributeError) as error:
        if is_out_of_memory(error):
            raise
        return 0


def _less_label(items: RawExamples, first: Sequence[Any]) -> RawExamples:
    """An edit gets an item's inputs alone. Collating needs a label again, which is not read."""
    single = len(first) == 2
    return RawExamples(
        lambda index: items.read(index)[0] if single else tuple(items.read(index)[:-1]),
        lambda inputs: items.collate([(*([own] if single else own), first[-1]) for own in inputs]),
    )

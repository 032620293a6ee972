"""A Dataset's items: how they make a batch, and which of their members the model takes."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from operator import itemgetter
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import nn
from torch.utils.data import ConcatDataset, Subset

from carscope.errors import InputError, user_code
from carscope.examples.base import Collator, Examples, Form, Preprocess, Recipient, Shown
from carscope.examples.datasets import LABEL_KEYS, OpenDataset, open_dataset
from carscope.examples.raw_items import raw_examples
from carscope.examples.stacking import stacked_items
from carscope.pytorch.batch import LENGTHS, Batch, as_batch, is_among, positional
from carscope.pytorch.modules import borrowed, unwrapped
from carscope.pytorch.nested import is_graph, tensors_in
from carscope.pytorch.out_of_memory import is_out_of_memory
from carscope.util.arrays import Array, as_numpy

SAMPLE, COMPARED = 32, 8  # items
Collate = Callable[[list[Any]], Batch]


@dataclass(eq=False, repr=False, kw_only=True)
class Items(Examples):
    """An edit gets an item without its label."""

    to_batch: Collate

    @classmethod
    def of(cls, values: Any, what: str, recipient: Recipient) -> Examples | None:
        items = open_dataset(values, what, recipient)
        return None if items is None else cls.from_dataset(items, what, recipient)

    @classmethod
    def from_dataset(cls, items: OpenDataset, what: str, recipient: Recipient) -> Examples:
        takes_raw = recipient.preprocess or recipient.module is None
        raw = raw_examples(items, what, recipient) if takes_raw else None
        if raw is not None and not items.collate:
            return raw
        if recipient.module is None:
            raise InputError(
                f"{what} is a {type(items.dataset).__name__}. This model needs its examples as a "
                "DataFrame, an array, a sparse matrix or a list."
            )
        # A loader that makes tensors of texts or images has done the preprocessing.
        preprocess = recipient.preprocess if raw is None else None
        if preprocess and not _still_needs(items.dataset, preprocess, what):
            preprocess = None
        model, first = unwrapped(recipient.module), items.read(0)
        arranged = _arranged(model, items.collate or _usual_collate(first, what), first)

        def prepared(batch: Batch) -> Batch:
            if preprocess is None:
                return batch
            given = dict(batch.kwargs) or (batch.args if batch.args[1:] else batch.args[0])
            remedy = "If the items are the model's input already, leave preprocess out"
            with user_code(f"preprocess, on a batch of {what},", remedy):
                made = as_batch(preprocess(given), batch.size)
            return replace(batch, args=made.args, kwargs=made.kwargs)

        known = 0 if preprocess else recipient.arguments
        members = _members(model, arranged, prepared, items, recipient.labels, known)
        inputs_of, whole = members.parting(first)
        # A loader's own collating function may take an item's members in any order.
        for place in _places(items, COMPARED) if items.collate else ():
            with suppress(Exception):  # which recurs in a real read, with the example's name
                versions = (item := items.read(place)), whole(inputs_of(item))
                if len({members.inputs(arranged([version])).digest() for version in versions}) > 1:
                    inputs_of = whole = _unchanged

        def to_batch(examples: list[Any]) -> Batch:
            return prepared(members.inputs(arranged([*map(whole, examples)])))

        def read_label(index: int) -> Any:
            labels = members.labels(arranged([items.recalled(index)]))
            if isinstance(labels, list) and not items.collate and all(map(np.ndim, labels)):
                return np.array([column[0] for column in map(as_numpy, labels)])  # it was a list
            return None if labels is None else as_numpy(labels)[0]

        def read(index: int) -> Any:
            return inputs_of(items.read(index))

        examples = cls(len(items.indices), read, recipient, to_batch=to_batch)
        return replace(examples, read_label=read_label, classes=items.classes)

    @property
    def alone(self) -> bool:
        return False

    def tensors(self, selected: Any) -> Batch:
        return self.to_batch(selected)

    def shown(self, pair: list[Any]) -> Shown | None:
        return Shown(pair) if all(isinstance(example, str) for example in pair) else None

    def form_of(self, values: Array) -> Form | None:
        return None if self.batch(np.arange(1)).joined else super().form_of(values)


@dataclass(frozen=True)
class Members:
    """Which members of a collated batch of items are the model's inputs, and which is the label."""

    positional: int  # the first so many. The next is the label, and any others are ignored
    total: int
    label_key: str | None = None
    input_key: str | None = None  # if the model takes just that member of a dict

    def parting(self, first: Any) -> tuple[Callable[[Any], Any], Callable[[Any], Any]]:
        """Return a function from an item to its inputs, which an edit gets, and one back.

        Collating needs the rest of an item again. It is taken from ``first``, as it is not read.
        """
        key, unused = self.input_key, self.total - self.positional
        if isinstance(first, Mapping) and key in first:
            return itemgetter(key), lambda example: {**first, key: example}
        if not (unused and isinstance(first, tuple | list)):
            return _unchanged, _unchanged
        if len(first) - unused == 1:
            return itemgetter(0), lambda example: (example, *first[1:])
        return lambda item: tuple(item[:-unused]), lambda inputs: (*inputs, *first[-unused:])

    def inputs(self, batch: Batch) -> Batch:
        if self.input_key is not None:
            return replace(batch, args=(batch.kwargs[self.input_key],), kwargs={})
        kwargs = {key: value for key, value in batch.kwargs.items() if key != self.label_key}
        return replace(batch, args=batch.args[: self.positional], kwargs=kwargs)

    def labels(self, batch: Batch) -> Any:
        if self.positional < self.total:
            return batch.args[self.positional]
        return batch.labels if self.label_key is None else batch.kwargs[self.label_key]


def _members(
    model: nn.Module,
    arranged: Collate,
    prepared: Callable[[Batch], Batch],
    items: OpenDataset,
    labels: Any,
    known: int,
) -> Members:
    """``known`` is how many members of an audited item the model took, or 0."""
    two, names = arranged([items.recalled(0)] * 2), positional(model)
    total, places = len(two.args), _places(items, SAMPLE)
    label_key = next((k for k in LABEL_KEYS if k in two.kwargs and not names.get(k)), None)
    if known and total:
        return Members(min(known, total), total)
    is_given = labels is not None and len(labels) == len(items.indices)
    given = np.asarray(labels)[places] if is_given else None
    has_label = _ends_in_label(model, two, lambda: arranged([*map(items.read, places)]), given)
    likeliest = Members(total - has_label, total, label_key)
    # Items may hold more than the model takes, or it may take them whole. Only a trial can tell.
    fewer = [Members(count, total) for count in range(1, total - 1)]
    wide = [key for key, value in two.kwargs.items() if key != label_key and _is_wide(value)]
    if len(wide) == 1 and two.kwargs.keys() - {label_key} - names.keys():
        fewer.append(Members(0, 0, label_key, wide[0]))
    if fewer and not two.joined:
        for members in (likeliest, *fewer):
            if _outputs(model, members.inputs(two), prepared):
                return members
    return likeliest


def _places(items: OpenDataset, count: int) -> Array:
    return np.unique(np.linspace(0, len(items.indices) - 1, count, dtype=int))


def _unchanged(value: Any) -> Any:
    return value


def _is_wide(member: Any) -> bool:
    return torch.is_tensor(member) and member.ndim > 1


def _usual_collate(first: Any, what: str) -> Callable[[list[Any]], Any]:
    if is_graph(first):
        from torch_geometric.data import Batch as Graphs

        return Graphs.from_data_list
    return lambda items: stacked_items(items, what)


def _arranged(model: nn.Module, collate: Callable[[list[Any]], Any], first: Any) -> Collate:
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
        without = replace(two, args=two.args[:-1])
        return not by_position and last[0].numel() == _outputs(model, without)
    if given is not None and given.size == len(given):
        # With labels given apart, it is a label only if it is those, under any names.
        codes = [pd.factorize(np.ravel(values))[0] for values in (as_numpy(last), given)]
        return bool((codes[0] == codes[1]).all())
    longest = max(first.shape[1:], default=0)
    return not (name in LENGTHS and last.min() > 0 and longest / 2 < last.max() <= longest)


def _outputs(
    model: nn.Module, batch: Batch, prepared: Callable[[Batch], Batch] = _unchanged
) -> int:
    """How many values the model gives for an example, or 0 if it fails on this batch."""
    try:
        with borrowed(model) as inner, torch.no_grad():
            output = prepared(batch).placed(inner).run(inner)
            return next(iter(tensors_in(output).values())).numel() // batch.size
    except Exception as error:  # a fault that is not the trial's recurs in the first real pass
        if is_out_of_memory(error):
            raise
        return 0


def _still_needs(data: Any, preprocess: Preprocess, what: str) -> bool:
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

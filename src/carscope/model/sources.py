"""Turning arrays, tables, lists, Datasets and DataLoaders into sources of batches."""

import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import islice
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset, IterableDataset, default_collate

from carscope.errors import InputError
from carscope.model.inputs import Batch, Inputs, RawExamples, Source, is_among, positional
from carscope.model.modules import unwrapped
from carscope.model.raw_examples import stacked_like, table_like
from carscope.util.arrays import Array

Preprocess: TypeAlias = Callable[[Any], Any]
LABEL_KEYS = ("label", "labels", "target", "targets", "y")
LONGEST_STREAM = 200_000  # examples of an IterableDataset, which are held in memory


def as_inputs(model: nn.Module, values: Any) -> Inputs:
    return Inputs.of(as_source(model, values))


def as_source(
    model: nn.Module,
    values: Any,
    what: str = "inputs",
    preprocess: Preprocess | None = None,
    like: Any = None,
) -> Source:
    """A tuple is a model's several inputs, a dict its keyword inputs, and a list is examples.

    A Dataset is collated as the DataLoader ``like`` does it, if there is one.
    """
    if isinstance(values, pd.Series) or _is_text_array(values):
        values = list(values)
    # A list of (input, label) items is a Dataset in all but name.
    has_items = isinstance(values, list) and values and isinstance(values[0], tuple | Mapping)
    if isinstance(values, DataLoader | Dataset) or hasattr(values, "column_names") or has_items:
        source = _from_dataset(unwrapped(model), values, what, like)
    elif isinstance(values, list):
        source = _from_list(values, what, preprocess)
    elif isinstance(values, pd.DataFrame):
        source = from_table(values, what, preprocess)
    elif isinstance(values, torch.Tensor | np.ndarray | tuple | Mapping):
        source = from_arrays(values, what, preprocess)
    else:
        raise InputError(
            f"{what} must be a tensor or array with one example a row, a tuple or dict of them, a "
            f"DataFrame, a list, a Dataset or a DataLoader, not a {type(values).__name__}."
        )
    if source.length == 0:
        raise InputError(f"{what} is empty. Pass at least one example, with a batch dimension.")
    return replace(source, name=lambda index: f"{what}[{index}]")


def time_first(source: Source) -> Source:
    """For a model that takes (time, examples, ...)."""

    def turned(make: Callable[[Any], Batch]) -> Callable[[Any], Batch]:
        return lambda given: replace(make(given), sequence_first=True)

    raw = source.raw and replace(source.raw, collate=turned(source.raw.collate))
    return replace(source, load=turned(source.load), raw=raw)


def as_batch(value: Any, size: int) -> Batch:
    """What a preprocessing or collating function returned, as the arguments of a call."""
    if isinstance(value, Mapping):
        return Batch((), {name: _as_tensor(member) for name, member in value.items()}, size)
    members = value if isinstance(value, tuple | list) else [value]
    return Batch(tuple(map(_as_tensor, members)), {}, size)


def from_arrays(values: Any, what: str, preprocess: Preprocess | None = None) -> Source:
    several = isinstance(values, tuple | Mapping)
    members = dict(
        values if isinstance(values, Mapping) else enumerate(values if several else [values])
    )
    lengths = {len(member) for member in members.values() if getattr(member, "ndim", 0)}
    if len(lengths) != 1 or any(isinstance(member, list) for member in members.values()):
        raise InputError(
            f"{what} must hold tensors or arrays with equally many rows, one an example. A tuple "
            "is read as a model's several inputs: stack single examples with torch.stack."
        )

    def packed(rows: dict[Any, Any]) -> Any:
        return rows if isinstance(values, Mapping) else (*rows.values(),) if several else rows[0]

    def read(index: Any) -> Any:
        return packed({key: m[index] if getattr(m, "ndim", 0) else m for key, m in members.items()})

    def prepared(rows: Any, size: int) -> Batch:
        return as_batch(preprocess(rows) if preprocess else rows, size)

    def collate(examples: list[Any]) -> Batch:
        stacked = {
            key: stacked_like([example[key] if several else example for example in examples], like)
            for key, like in members.items()
        }
        return prepared(packed(stacked), len(examples))

    raw = RawExamples(read, collate)
    return Source(lengths.pop(), lambda index: prepared(read(index), len(index)), raw=raw)


def from_table(
    table: pd.DataFrame, what: str, preprocess: Preprocess | None, scale: Preprocess = np.asarray
) -> Source:
    """With no ``preprocess``, the model gets the table's numbers after ``scale``."""

    def numbers(rows: pd.DataFrame) -> Array:
        if words := [name for name in rows if not pd.api.types.is_numeric_dtype(rows[name])]:
            raise InputError(
                f"Column {words[0]!r} of {what} is not numeric. Leave it out, or give a preprocess "
                "function that turns rows of the table into the model's input."
            )
        return scale(rows.to_numpy(np.float64, na_value=np.nan))

    raw = RawExamples(
        lambda index: table.iloc[[index]].astype(object).iloc[0],  # whole numbers stay whole
        lambda rows: as_batch((preprocess or numbers)(table_like(rows, table)), len(rows)),
        table,
    )
    if preprocess:
        return Source(
            len(table), lambda i: as_batch(preprocess(table.iloc[i].copy()), len(i)), raw=raw
        )
    source = from_arrays(numbers(table), what)
    return replace(source, kind="table", features=tuple(map(str, table)), raw=raw)


def from_texts(texts: Sequence[str], what: str, preprocess: Preprocess | None) -> Source:
    if preprocess is None:
        raise InputError(
            f"{what} is text, so it needs preprocess: a Hugging Face tokenizer, or a function from "
            "a list of strings to the model's input."
        )
    spell = getattr(preprocess, "convert_ids_to_tokens", None)
    options = {"padding": True, "truncation": True, "return_tensors": "pt"} if spell else {}

    def collate(chosen: list[str]) -> Batch:
        return as_batch(preprocess(chosen, **options), len(chosen))

    return Source.of(len(texts), RawExamples(texts.__getitem__, collate), kind="text", spell=spell)


def from_images(read: Callable[[int], Any], count: int, preprocess: Preprocess) -> Source:
    processor: Any = preprocess

    def prepared(images: Iterable[Any]) -> Any:
        if hasattr(processor, "model_input_names"):  # a Hugging Face image processor
            return processor(list(images), return_tensors="pt")
        return _stacked([preprocess(image) for image in images], "images")

    raw = RawExamples(read, lambda images: as_batch(prepared(images), len(images)))
    # One photograph is open at a time, as a batch of them at full size may not fit in memory.
    return Source(count, lambda i: as_batch(prepared(map(read, i)), len(i)), kind="image", raw=raw)


def _from_list(items: list[Any], what: str, preprocess: Preprocess | None) -> Source:
    if items and isinstance(items[0], str):
        if odd := [index for index, item in enumerate(items) if not isinstance(item, str)]:
            raise InputError(f"{what}[{odd[0]}] is {items[odd[0]]!r}, not text. Leave it out.")
        return from_texts(items, what, preprocess)
    pillow = sys.modules.get("PIL.Image")
    if items and pillow and isinstance(items[0], pillow.Image):
        if preprocess is None:
            raise InputError(f"{what} holds images. Pass the model's transform as preprocess.")
        return from_images(items.__getitem__, len(items), preprocess)

    def read(index: int) -> Any:
        return np.array(items[index]) if isinstance(items[index], list) else items[index]

    def collate(chosen: list[Any]) -> Batch:
        stacked = _stacked(chosen, what)
        return as_batch(preprocess(stacked) if preprocess else stacked, len(chosen))

    return Source.of(len(items), RawExamples(read, collate))


def _from_dataset(model: nn.Module, data: Any, what: str, like: Any) -> Source:
    loader = data if isinstance(data, DataLoader) else like
    dataset: Any = data.dataset if isinstance(data, DataLoader) else data
    collate = loader.collate_fn if isinstance(loader, DataLoader) else default_collate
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

    def collated(items: list[Any]) -> Batch:
        value = _stacked(items, what) if collate is default_collate else collate(items)
        return _without_labels(model, as_batch(value, len(items)))

    if not indices:
        return Source(0, lambda _: collated([]))
    # A collating function may put time first, as pad_sequence does unless told otherwise.
    first = dataset[indices[0]]
    two, three = (collated([first] * size) for size in (2, 3))
    shapes = zip(two.tensors(), three.tensors(), strict=True)
    turned = [a.ndim > 1 and len(a) == len(b) for a, b in shapes]

    def batch_of(items: list[Any]) -> Batch:
        batch = collated(items)
        if not any(turned):
            return batch
        chosen = [tensor for tensor, turn in zip(batch.tensors(), turned, strict=True) if turn]
        batch = batch.map(lambda t: t.transpose(0, 1) if is_among(t, chosen) else t)
        return replace(batch, sequence_first=True)

    raw = RawExamples(lambda index: dataset[indices[index]], batch_of)
    source = Source.of(len(indices), raw)
    labelled = two.labels is not None and isinstance(first, tuple | list)
    return replace(source, raw=_less_label(raw, first)) if labelled else source


def _less_label(items: RawExamples, first: Sequence[Any]) -> RawExamples:
    """An edit gets an item's inputs alone. Collating needs a label again, which is not read."""
    single = len(first) == 2
    return RawExamples(
        lambda index: items.read(index)[0] if single else tuple(items.read(index)[:-1]),
        lambda inputs: items.collate([(*([own] if single else own), first[-1]) for own in inputs]),
    )


def _without_labels(model: nn.Module, batch: Batch) -> Batch:
    """The last member of an item is its label, unless the model requires it as an input."""
    required = [name for name, needed in positional(model).items() if needed]
    if len(batch.args) > max(1, len(required)):
        return replace(batch, args=batch.args[:-1], labels=batch.args[-1])
    for key in LABEL_KEYS:
        if key in batch.kwargs and key not in required:
            inputs = {name: value for name, value in batch.kwargs.items() if name != key}
            return replace(batch, kwargs=inputs, labels=batch.kwargs[key])
    return batch


def _stacked(items: list[Any], what: str) -> Any:
    try:
        return default_collate(items)
    except (RuntimeError, TypeError) as error:
        raise InputError(
            f"The examples in {what} cannot be stacked: {str(error).rstrip('.')}. Preprocess them "
            "into tensors of one size, or pass a DataLoader whose collate_fn pads them."
        ) from None


def _as_tensor(value: Any) -> Any:
    if isinstance(value, pd.DataFrame):
        value = value.to_numpy(np.float64)
    if isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
        return torch.from_numpy(value.astype(value.dtype.newbyteorder("=")))
    return value


def _is_text_array(values: Any) -> bool:
    return isinstance(values, np.ndarray) and values.dtype.kind in "OUT" and values.ndim == 1

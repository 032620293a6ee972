"""Turning arrays, tables, lists, Datasets and DataLoaders into sources of batches."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import torch
from PIL import Image
from torch import nn
from torch.utils.data import DataLoader, Dataset

from carscope.errors import InputError
from carscope.examples.collating import Collator, as_batch
from carscope.examples.image_modes import in_usual_mode
from carscope.examples.items import Items, from_dataset, items_of
from carscope.examples.raw_examples import row_reader, stacked_items, stacked_like, table_like
from carscope.examples.raw_items import ItemParts, raw_parts, still_needed
from carscope.pytorch.batch import Batch, Inputs, RawExamples, Source
from carscope.pytorch.modules import unwrapped
from carscope.pytorch.nested import is_graph
from carscope.util.arrays import Array

Preprocess: TypeAlias = Callable[[Any], Any]


def as_inputs(model: nn.Module, values: Any) -> Inputs:
    return Inputs.of(as_source(model, values))


def as_source(
    model: nn.Module,
    values: Any,
    what: str = "inputs",
    preprocess: Preprocess | None = None,
    like: Any = None,
    labels: Any = None,
    inputs: int = 0,
) -> Source:
    """A tuple is a model's several inputs, a dict its keyword inputs, and a list is examples.

    A Dataset is collated as the DataLoader ``like`` does it, if there is one. Two things help to
    tell its items' last member from a label: the ``labels`` that the user gave apart, and how many
    ``inputs`` the audited items gave the model.
    """
    if isinstance(values, pd.Series) or _is_text_array(values):
        values = list(values)
    # A list of (input, label) items is a Dataset in all but name.
    has_items = (
        isinstance(values, list)
        and values
        and (isinstance(values[0], tuple | Mapping) or is_graph(values[0]))
    )
    if isinstance(values, DataLoader | Dataset) or hasattr(values, "column_names") or has_items:
        items = items_of(values, what, like)
        source = _from_items(unwrapped(model), items, what, preprocess, labels, inputs)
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

    if isinstance(preprocess, Collator):
        preprocess.see(values)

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
        row_reader(table),
        lambda rows: as_batch((preprocess or numbers)(table_like(rows, table)), len(rows)),
        table,
    )
    if isinstance(preprocess, Collator):
        preprocess.see(table)
    if preprocess:
        return Source(
            len(table),
            lambda i: as_batch(preprocess(table.iloc[i].copy()), len(i)),
            raw=raw,
            bulk=True,
        )
    source = from_arrays(numbers(table), what)
    return replace(source, kind="table", features=tuple(map(str, table)), raw=raw, bulk=True)


def from_texts(
    read: Callable[[int], str], count: int, what: str, preprocess: Preprocess | None
) -> Source:
    if preprocess is None:
        raise InputError(
            f"{what} is text, so it needs preprocess: a Hugging Face tokenizer, or a function from "
            "a list of strings to the model's input."
        )
    raw = RawExamples(read, lambda chosen: as_batch(preprocess(chosen), len(chosen)))
    spell = preprocess.spell if isinstance(preprocess, Collator) else None
    return Source.of(count, raw, kind="text", spell=spell)


def from_media(kind: str, read: Callable[[int], Any], count: int, preprocess: Preprocess) -> Source:
    """Images or audio, of which a plain function gets one example at a time."""

    def prepared(examples: Iterable[Any]) -> Any:
        if isinstance(preprocess, Collator):
            return preprocess(list(examples))
        return stacked_items([*map(preprocess, examples)], "images" if kind == "image" else kind)

    raw = RawExamples(read, lambda examples: as_batch(prepared(examples), len(examples)))
    alone = isinstance(preprocess, Collator) and preprocess.alone
    # One photograph is open at a time, as a batch of them at full size may not fit in memory.
    return Source(
        count, lambda i: as_batch(prepared(map(read, i)), len(i)), kind=kind, raw=raw, alone=alone
    )


def _from_items(
    model: nn.Module, items: Items, what: str, preprocess: Any, labels: Any, inputs: int
) -> Source:
    if not items.indices:
        return Source(0, lambda _: Batch((), {}, 0))
    parts = raw_parts(items.read(0), preprocess, what) if preprocess else None
    if parts and not items.collate:
        return _from_raw_items(items, parts, what, preprocess)
    # A loader that makes tensors of texts or images has done the preprocessing.
    applies = preprocess and not parts and still_needed(items.dataset, preprocess, what)
    return from_dataset(model, items, what, labels, inputs, preprocess if applies else None)


def _from_raw_items(items: Items, parts: ItemParts, what: str, preprocess: Preprocess) -> Source:
    """As a list of their examples is read, and with their labels."""
    count = len(items.indices)

    def read(index: int) -> Any:
        return parts.example(items.read(index))

    source = (
        from_texts(read, count, what, preprocess)
        if parts.kind == "text"
        else from_media(parts.kind, read, count, preprocess)
    )
    assert source.raw
    collate = source.raw.collate
    usual = in_usual_mode(read, count, collate)

    def load(index: Array) -> Batch:
        chosen = [*map(items.read, index)]
        batch = collate([usual(parts.example(item)) for item in chosen])
        return replace(batch, labels=parts.labels(chosen))

    return replace(source, load=load, raw=RawExamples(lambda index: usual(read(index)), collate))


def _from_list(items: list[Any], what: str, preprocess: Preprocess | None) -> Source:
    if items and isinstance(items[0], str):
        if odd := [index for index, item in enumerate(items) if not isinstance(item, str)]:
            raise InputError(f"{what}[{odd[0]}] is {items[odd[0]]!r}, not text. Leave it out.")
        return from_texts(items.__getitem__, len(items), what, preprocess)
    if items and isinstance(items[0], Image.Image):
        if preprocess is None:
            raise InputError(f"{what} holds images. Pass the model's transform as preprocess.")
        return _from_raw_items(
            Items(items, range(len(items)), None), ItemParts("image"), what, preprocess
        )

    def read(index: int) -> Any:
        return np.array(items[index]) if isinstance(items[index], list) else items[index]

    def collate(chosen: list[Any]) -> Batch:
        stacked = stacked_items(chosen, what)
        return as_batch(preprocess(stacked) if preprocess else stacked, len(chosen))

    return Source.of(len(items), RawExamples(read, collate))


def _is_text_array(values: Any) -> bool:
    return isinstance(values, np.ndarray) and values.dtype.kind in "OUT" and values.ndim == 1

"""A concept's edits, and the audited examples after one."""

import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import pandas as pd

from carscope.errors import InputError, user_code
from carscope.examples.raw_examples import copied
from carscope.pytorch.batch import RawExamples, Source
from carscope.util.spelling import folded

KEPT_BYTES = 250e6  # of one edit's results
Edit = Callable[[Any], Any]


class RowsEdit(ABC):
    """An edit that can also change many rows of a table at once, which is far faster."""

    @abstractmethod
    def __call__(self, row: Any) -> Any: ...

    @abstractmethod
    def of_rows(self, table: pd.DataFrame) -> pd.DataFrame: ...


@dataclass(frozen=True, eq=False)
class Edits:
    """The edits that give an example each of a concept's values. None leaves it as it is."""

    each: Sequence[Edit | None]
    values: Sequence[str] = ()  # their names, unless they are without the concept and with it
    # What they change, where a repair could hide that from the model altogether.
    columns: Sequence[Any] = ()
    words: Sequence[str] = ()
    text_column: str | None = None
    variants: Mapping[str, "Edits"] = field(default_factory=dict)  # other places or strengths
    remarks: Sequence[str] = ()

    @property
    def is_ready(self) -> bool:
        """Whether carscope knows what it changes, or how else it could be made."""
        return bool(self.columns or self.words or self.variants)

    def sources(self, source: Source, concept: str) -> list[Source]:
        roles = [f"value {value!r}" for value in self.values] or ["remove", "add"]
        return [
            source if edit is None else edited(source, edit, f"{role} of concept {concept!r}")
            for edit, role in zip(self.each, roles, strict=True)
        ]


def edited(source: Source, edit: Edit, what: str) -> Source:
    if not callable(edit):
        raise InputError(f"{what} must be a function of one example, not {edit!r:.60}.")
    changed = each_edited(source, lambda _: edit, what)
    raw: Any = source.raw
    if isinstance(edit, RowsEdit) and raw.table is not None:
        return replace(changed, load=lambda index: raw.collate(edit.of_rows(raw.table.iloc[index])))
    return changed


def each_edited(source: Source, edit_at: Callable[[int], Edit], what: str) -> Source:
    """Results are kept while there is room, so an edit may be slow or random."""
    raw, room = source.raw, KEPT_BYTES
    assert raw
    kept: dict[int, Any] = {}
    repeatable = False

    def apply(index: int) -> Any:
        example = copied(raw.read(index))
        with user_code(
            f"{what}, on {source.name(index)},", "Have it take one example and return one"
        ):
            result = edit_at(index)(example)
        if result is None:
            raise InputError(f"{what} returned None. Have it return the edited example.")
        return result

    def read(index: int) -> Any:
        nonlocal room, repeatable
        if index in kept:
            return kept[index]
        result = apply(index)
        if (room := room - _size(result)) >= 0:
            kept[index] = result
        elif not repeatable:
            repeatable = raw.collate([result]).digest() == raw.collate([apply(index)]).digest()
            if not repeatable:
                raise InputError(
                    f"{what} is random, and its results are too large to keep. Have it give the "
                    "same result for the same example, or lower the parameter 'examples'."
                )
        return result

    changed = Source.of(source.length, RawExamples(lambda i: copied(read(i)), raw.collate))
    return replace(
        source,
        load=changed.load,
        raw=changed.raw,
        name=lambda index: f"{source.name(index)} (edited)",
    )


def unseen_values(table: pd.DataFrame, row: Any, concept: str, edits: Edits) -> list[str]:
    """Notes on a category in an edited row that its column never holds. A model may ignore it."""
    notes = []
    for name, value in dict(row).items():
        if (
            isinstance(value, str)
            and name != edits.text_column
            and not (table[name] == value).any()
        ):
            if table[name].nunique() > table[name].count() / 2:  # free text, which seldom repeats
                continue
            known = {folded(str(other)): other for other in table[name].dropna().unique()}
            start = f"Concept {concept!r} sets column {name!r} to {value!r}"
            if folded(value) in known:
                raise InputError(f"{start}. Write it as the table does: {known[folded(value)]!r}.")
            notes.append(f"{start}, which no row has. Check that the model knows that value.")
    return notes


def _size(example: Any) -> int:
    if isinstance(example, tuple | list | dict):
        return sum(map(_size, example.values() if isinstance(example, dict) else example))
    if hasattr(example, "getbands"):  # a PIL image
        return 4 * example.width * example.height
    return getattr(example, "nbytes", None) or sys.getsizeof(example)

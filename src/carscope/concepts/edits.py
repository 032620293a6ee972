"""A concept's edits, and the audited examples after one."""

import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from carscope.errors import InputError, user_code
from carscope.examples.base import Examples, copied
from carscope.examples.tables import Rows
from carscope.util.arrays import Array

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
    text_column: str | int | None = None
    variants: Mapping[str, "Edits"] = field(default_factory=dict)  # other places or strengths
    remarks: Sequence[str] = ()

    @property
    def is_ready(self) -> bool:
        """Whether carscope knows what it changes, or how else it could be made."""
        return bool(self.columns or self.words or self.variants)

    def versions(self, examples: Examples, concept: str) -> list[Examples]:
        """Make the examples with each value."""
        roles = [f"value {value!r}" for value in self.values] or ["remove", "add"]
        return [
            examples if edit is None else _edited(examples, edit, f"{role} of concept {concept!r}")
            for edit, role in zip(self.each, roles, strict=True)
        ]


def _edited(source: Examples, edit: Edit, what: str) -> Examples:
    if not callable(edit):
        raise InputError(f"{what} must be a function of one example, not {edit!r:.60}.")
    changed = edited(source, lambda _: edit, what)
    if isinstance(edit, RowsEdit) and isinstance(source, Rows):
        changed.read_many = lambda index: source.join(edit.of_rows(source.frame.iloc[index]))
    return changed


def edited(
    source: Examples, edit_at: Callable[[int], Edit], what: str, places: Array | None = None
) -> Examples:
    """Make examples of which the ``n``-th is the one at ``places[n]`` after ``edit_at(n)``.

    Every edit runs through here. Results are kept while there is room, so it may be slow or random.
    """
    origins, room = np.arange(len(source)) if places is None else places, KEPT_BYTES
    kept: dict[int, Any] = {}
    repeatable = False

    def apply(index: int) -> Any:
        example = copied(source.read(origin := int(origins[index])))
        with user_code(
            f"{what}, on {source.name(origin)},", "Have it take one example and return one"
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
            twice = source.replaced(2, [result, apply(index)].__getitem__, source.name)
            repeatable = twice.digests(np.array([0])) == twice.digests(np.array([1]))
            if not repeatable:
                raise InputError(
                    f"{what} is random, and its results are too large to keep. Have it give the "
                    "same result for the same example, or lower the parameter 'examples'."
                )
        return result

    def name(index: int) -> str:
        return f"{source.name(int(origins[index]))} (edited)"

    return source.replaced(len(origins), lambda index: copied(read(index)), name)


def _size(example: Any) -> int:
    if isinstance(example, tuple | list | dict):
        return sum(map(_size, example.values() if isinstance(example, dict) else example))
    if hasattr(example, "getbands"):  # a PIL image
        return 4 * example.width * example.height
    return getattr(example, "nbytes", None) or sys.getsizeof(example)

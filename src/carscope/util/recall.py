"""Keeping part of a study's work, so that a run with one more concept does not repeat it."""

from collections.abc import Callable
from typing import Any, Protocol, TypeAlias

from carscope.util.arrays import Array

Arrays: TypeAlias = dict[str, Array]


class Recall(Protocol):
    def __call__(self, rows: Array, settings: Any, compute: Callable[[], Arrays], /) -> Arrays:
        """``compute`` must depend only on the model, those rows of the data and the settings."""


def afresh(_rows: Array, _settings: Any, compute: Callable[[], Arrays]) -> Arrays:
    return compute()

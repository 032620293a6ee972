"""Keeping part of a study's work, so that a run with one more concept does not repeat it."""

from collections.abc import Callable
from typing import Any, TypeAlias

from carscope.util.arrays import Array

Arrays: TypeAlias = dict[str, Array]
# (rows of the dataset, all else that the result depends on besides the model, how to compute it)
Recall: TypeAlias = Callable[[Array, Any, Callable[[], Arrays]], Arrays]


def afresh(_rows: Array, _settings: Any, compute: Callable[[], Arrays]) -> Arrays:
    return compute()

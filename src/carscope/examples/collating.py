"""Turning what a preprocessing or collating function returns into a batch."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd
import torch

from carscope.pytorch.batch import Batch


class Collator(ABC):
    """A preprocessing step that makes a whole batch from examples as the user gave them."""

    spell: Callable[[list[int]], list[str]] | None = None  # token ids to text
    alone = False  # as in ``Source``
    sample_rate: int | None = None  # if it takes audio

    @abstractmethod
    def __call__(self, examples: Any) -> Batch: ...

    def see(self, examples: Any) -> None:  # noqa: B027
        """Called with a whole table or array, before any batch of it."""


def as_batch(value: Any, size: int) -> Batch:
    """What a preprocessing or collating function returned, as the arguments of a call."""
    if isinstance(value, Batch):
        return value
    if isinstance(value, Mapping):
        return Batch((), {name: _as_tensor(member) for name, member in value.items()}, size)
    members = value if isinstance(value, tuple | list) else [value]
    return Batch(tuple(map(_as_tensor, members)), {}, size)


def _as_tensor(value: Any) -> Any:
    if isinstance(value, pd.DataFrame):
        value = value.to_numpy(np.float64)
    if isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
        return torch.from_numpy(value.astype(value.dtype.newbyteorder("=")))
    return value

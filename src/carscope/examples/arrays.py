"""Tensors and arrays with one example a row. A tuple or a dict of them is several inputs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch

from carscope.errors import InputError
from carscope.examples.base import Examples, Form, Recipient, Shown
from carscope.examples.rows import differences
from carscope.util.arrays import Array


@dataclass(eq=False, repr=False, kw_only=True)
class Arrays(Examples):
    values: Any

    @classmethod
    def of(cls, values: Any, what: str, recipient: Recipient) -> Examples | None:
        if recipient.module is None and _are_alike_rows(values):
            values = np.array(values)
        if not isinstance(values, torch.Tensor | np.ndarray | tuple | Mapping):
            return None
        return cls.from_values(values, what, recipient)

    @classmethod
    def from_values(cls, values: Any, what: str, recipient: Recipient) -> Self:
        members = _members(values)
        lengths = {len(member) for member in members.values() if getattr(member, "ndim", 0)}
        if len(lengths) != 1 or any(isinstance(member, list) for member in members.values()):
            raise InputError(
                f"{what} must hold tensors or arrays with equally many rows, one an example. A "
                "tuple is read as a model's several inputs: stack single examples with torch.stack."
            )

        def read(index: Any) -> Any:
            rows = {key: m[index] if getattr(m, "ndim", 0) else m for key, m in members.items()}
            return _packed(rows, values)

        return cls(lengths.pop(), read, recipient, read_many=read, values=values)

    @property
    def bulk(self) -> bool:
        is_table = isinstance(self.values, np.ndarray) and self.values.ndim == 2
        return is_table and self.recipient.module is None

    def join(self, examples: list[Any]) -> Any:
        several = isinstance(self.values, tuple | Mapping)
        stacked = {
            key: _stacked_like([example[key] if several else example for example in examples], like)
            for key, like in _members(self.values).items()
        }
        return _packed(stacked, self.values)

    def shown(self, pair: list[Any]) -> Shown | None:
        if not (isinstance(pair[0], np.ndarray) and pair[0].dtype.kind in "OU"):
            return None
        return Shown(differences(*({f"column {n}": v for n, v in enumerate(row)} for row in pair)))


class Series(Arrays):
    """Arrays that a spec declares to be series, whatever their shape suggests."""

    def form_of(self, values: Array) -> Form | None:
        is_signal = values.dtype.kind == "f" and values.ndim in (1, 2)
        return Form.SERIES if is_signal else super().form_of(values)


def _are_alike_rows(values: Any) -> bool:
    return (
        isinstance(values, list)
        and isinstance(values[0], list | np.ndarray)
        and len({np.shape(row) for row in values}) == 1
    )


def _members(values: Any) -> dict[Any, Any]:
    if isinstance(values, Mapping):
        return dict(values)
    return dict(enumerate(values if isinstance(values, tuple) else [values]))


def _packed(members: dict[Any, Any], like: Any) -> Any:
    if isinstance(like, Mapping):
        return members
    return (*members.values(),) if isinstance(like, tuple) else members[0]


def _stacked_like(examples: Sequence[Any], like: Any) -> Any:
    """Rows as one tensor or array, with the type and precision of ``like``."""
    if not getattr(like, "ndim", 0):
        return like  # a setting that all examples share
    if torch.is_tensor(like):
        rows: Any = torch.stack([torch.as_tensor(row, device=like.device) for row in examples])
        return rows.to(like.dtype) if like.is_floating_point() else rows
    rows = np.stack([np.asarray(row) for row in examples])
    return rows.astype(like.dtype) if like.dtype.kind == "f" else rows

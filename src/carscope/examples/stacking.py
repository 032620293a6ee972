"""Stacking single examples into tensors, with an error that names any that does not fit."""

from collections import Counter
from collections.abc import Callable, Mapping
from typing import Any

from torch.utils.data import default_collate

from carscope.errors import InputError, first_line


class UnstackableError(InputError):
    """Two examples of a batch differ in shape. ``shapes`` has each by its place in the batch."""

    def __init__(self, shapes: Mapping[int, str], name: Callable[[int], str] | None = None) -> None:
        (odd, shape), (other, usual) = shapes.items()
        first, second = map(name, (odd, other)) if name else ("An example", "another")
        super().__init__(
            f"{first} becomes {shape}, and {second} becomes {usual}, so they cannot be stacked. "
            "Preprocess them to one size and one number of channels, or pass a DataLoader whose "
            "collate_fn pads them."
        )
        self.shapes = shapes


def stacked_items(items: list[Any], what: str) -> Any:
    try:
        return default_collate(items)
    except (RuntimeError, TypeError) as error:
        shapes = [*map(_shapes, items)]
        if len(common := Counter(shapes).most_common()) > 1:
            raise UnstackableError(
                {shapes.index(common[n][0]): common[n][0] for n in (-1, 0)}
            ) from None
        raise InputError(
            f"The examples in {what} cannot be stacked: {first_line(error)}. Preprocess them into "
            "tensors of one size, or pass a DataLoader whose collate_fn pads them."
        ) from None


def _shapes(item: Any) -> str:
    if isinstance(item, tuple | list | Mapping):
        members = item.values() if isinstance(item, Mapping) else item
        return " and ".join(filter(None, map(_shapes, members)))
    return str(tuple(item.shape)) if getattr(item, "ndim", 0) else ""

"""A list of anything else, such as arrays of several sizes or a model's own objects."""

from typing import Any

import numpy as np

from carscope.examples.base import Examples, Recipient, Shown
from carscope.examples.stacking import stacked_items


class Listed(Examples):
    @classmethod
    def of(cls, values: Any, what: str, recipient: Recipient) -> Examples | None:
        if not isinstance(values, list):
            return None
        if recipient.module is not None and isinstance(values[0], list):
            return cls(len(values), lambda index: np.array(values[index]), recipient)
        return cls(len(values), values.__getitem__, recipient)

    def tensors(self, selected: Any) -> Any:
        return super().tensors(stacked_items(selected, "the list"))

    def shown(self, pair: list[Any]) -> Shown | None:
        is_raw = self.recipient.module is None and not hasattr(pair[0], "dtype")
        return Shown([*map(str, pair)]) if is_raw else None

"""Texts."""

from typing import Any

import numpy as np
import pandas as pd

from carscope.errors import InputError
from carscope.examples.base import Examples, Recipient, Shown
from carscope.util.arrays import Array


class Texts(Examples):
    are_strings = True

    @classmethod
    def of(cls, values: Any, what: str, recipient: Recipient) -> Examples | None:
        if not (isinstance(values, list) and isinstance(values[0], str)):
            return None
        for index in (index for index, text in enumerate(values) if not isinstance(text, str)):
            raise InputError(f"{what}[{index}] is {values[index]!r}, not text. Leave it out.")
        return cls(len(values), values.__getitem__, recipient)

    @property
    def are_labelled_by_content(self) -> bool:
        return True

    def tensors(self, selected: Any) -> Any:
        if self.recipient.preprocess is None:
            raise InputError(
                "The examples are text, so the model needs preprocess: a Hugging Face tokenizer, "
                "or a function from a list of strings to the model's input."
            )
        return self.recipient.preprocess(selected)

    def quoted(self, index: Array) -> str:
        return repr(self.select(index))

    def lengths(self, index: Array) -> Array:
        return np.array([len(text) if isinstance(text, str) else 0 for text in self.select(index)])

    def as_table(self, index: Array | None = None) -> pd.DataFrame | None:
        return None

    def shown(self, pair: list[Any]) -> Shown:
        return Shown(pair)

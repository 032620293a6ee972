"""Pairs of texts, such as a premise and a hypothesis, given as tuples."""

from typing import Any

import numpy as np
import pandas as pd

from carscope.errors import InputError
from carscope.examples.base import Examples, Recipient, Shown
from carscope.examples.texts import Texts
from carscope.util.arrays import Array

SAMPLE, LONGEST_NAME = 200, 3  # texts; words in the name of a class


class TextPairs(Texts):
    has_columns = True

    @classmethod
    def of(cls, values: Any, what: str, recipient: Recipient) -> Examples | None:
        if not (isinstance(values, list) and _is_pair(values[0])):
            return None
        if recipient.module is None and not isinstance(values[0], tuple):  # rows of categories
            return None
        for index in (index for index, pair in enumerate(values) if not _is_pair(pair)):
            raise InputError(f"{what}[{index}] is {values[index]!r}, not two texts. Leave it out.")
        if recipient.module is not None and end_in_labels(values, recipient):
            return None
        return cls(len(values), lambda index: tuple(values[index]), recipient)

    def as_table(self, index: Array | None = None) -> pd.DataFrame:
        return pd.DataFrame(self.select(np.arange(self.count) if index is None else index))

    def lengths(self, index: Array) -> Array:
        return np.array([sum(map(len, pair)) for pair in self.select(index)])

    def shown(self, pair: list[Any]) -> Shown:
        return Shown([" | ".join(texts) for texts in pair])


def _is_pair(example: Any) -> bool:
    return (
        isinstance(example, tuple | list)
        and len(example) == 2
        and all(isinstance(text, str) for text in example)
    )


def end_in_labels(pairs: list[Any], recipient: Recipient) -> bool:
    """Whether each is a text and the name of its class."""
    seconds = [second for _, second in pairs]
    if recipient.are_pairs is not None:
        return not recipient.are_pairs
    kinds = {*seconds}
    repeat = len(kinds) <= len(pairs) / 2
    if recipient.labels is not None:  # they may be those, under other names
        labels = [*map(str, recipient.labels)]
        matches = {*zip(seconds, labels, strict=False)}
        return seconds == labels or (repeat and len(matches) == len(kinds) == len({*labels}))
    are_names = repeat and all(len(kind.split()) <= LONGEST_NAME for kind in kinds)
    return are_names or kinds <= {*recipient.classes}


def are_sentences(cells: list[Any]) -> bool:
    """Whether a column holds texts to read, and no ids or names of classes."""
    return sum(" " in text for text in {*map(str, cells)}) > len(cells) / 5

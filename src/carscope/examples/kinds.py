"""Finding the kind of the examples that a user gave in Python."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from carscope.errors import InputError
from carscope.examples.arrays import Arrays
from carscope.examples.audio import Clips
from carscope.examples.base import Examples, Recipient
from carscope.examples.huggingface import HubDataset
from carscope.examples.images import Images
from carscope.examples.items import Items
from carscope.examples.listed import Listed
from carscope.examples.polars import PolarsRows
from carscope.examples.sparse import SparseRows
from carscope.examples.tables import Rows
from carscope.examples.text_pairs import TextPairs
from carscope.examples.texts import Texts

# The first that takes the values reads them.
KINDS: Sequence[type[Examples]] = (
    Rows,
    PolarsRows,
    SparseRows,
    HubDataset,
    TextPairs,
    Items,
    Clips,
    Texts,
    Images,
    Arrays,
    Listed,
)


def as_examples(values: Any, recipient: Recipient, what: str = "inputs") -> Examples:
    """Read ``values``, which messages call ``what``."""
    is_vector = isinstance(values, np.ndarray) and values.ndim == 1
    is_column = type(values).__name__ in ("Series", "Column")  # of pandas, polars or datasets
    values = [*values] if is_column or (is_vector and values.dtype.kind in "OUT") else values
    empty = InputError(f"{what} is empty. Pass at least one example, with a batch dimension.")
    if isinstance(values, list) and not values:
        raise empty
    for kind in KINDS:
        if (examples := kind.of(values, what, recipient)) is not None:
            if not len(examples):
                raise empty
            return replace(examples, name=lambda index: f"{what}[{index}]")
    raise InputError(
        f"{what} must be a tensor or array with one example a row, a tuple or dict of them, a "
        f"DataFrame, a list, a Dataset or a DataLoader, not a {type(values).__name__}."
    )

"""Calling an ONNX Runtime session."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from carscope.errors import InputError
from carscope.util.arrays import Array, as_numpy
from carscope.util.wording import listed

TYPES = {"float": "float32", "double": "float64", "string": "object"}


def run_in_batches(session: Any, output: str, feed: Mapping[str, Array]) -> Any:
    """One of its outputs: an array, or a DataFrame where it names the classes."""
    count, fixed = len(next(iter(feed.values()))), [*session.get_inputs()[0].shape, None][0]
    size, rows = fixed if isinstance(fixed, int) else count, []
    for start in range(0, count, size):  # a model that was exported for one size of batch
        places = np.arange(start, start + size).clip(max=count - 1)
        rows += list(session.run([output], {key: cells[places] for key, cells in feed.items()})[0])
    return pd.DataFrame(rows[:count]) if isinstance(rows[0], Mapping) else np.array(rows[:count])


def as_converted(column: Any) -> str:
    """Converters write a column's name with underscores."""
    return re.sub(r"\W", "_", str(column))


def feed_of(session: Any, examples: Any) -> dict[str, Array]:
    inputs = session.get_inputs()
    if isinstance(examples, pd.DataFrame):
        columns = {as_converted(name): cells for name, cells in examples.items()}
        columns |= dict(examples.items())
        examples = columns if inputs[1:] or inputs[0].name in columns else examples
    if not isinstance(examples, Mapping):
        values = examples if isinstance(examples, tuple) else (examples,)
        examples = dict(zip([wanted.name for wanted in inputs], values, strict=False))
    if missing := [wanted.name for wanted in inputs if wanted.name not in examples]:
        raise InputError(
            f"The model also takes {listed(map(repr, missing))}. Add columns of those names, or "
            "have preprocess return a dict with them."
        )
    return {wanted.name: _typed(as_numpy(examples[wanted.name]), wanted) for wanted in inputs}


def _typed(values: Any, wanted: Any) -> Array:
    kind = wanted.type.removeprefix("tensor(").removesuffix(")")
    array = np.asarray(values, dtype=TYPES.get(kind, kind))
    if kind.startswith(("int", "uint")) and not np.array_equal(array, values):
        raise InputError(f"The model's input {wanted.name!r} takes whole numbers. Give it those.")
    return array[:, None] if array.ndim == 1 and len(wanted.shape) == 2 else array

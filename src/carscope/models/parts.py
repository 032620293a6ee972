"""Finding the objects that a model is made of, whatever holds them."""

from collections.abc import Iterator
from functools import partial
from itertools import islice
from types import FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
import pandas as pd
import torch
from sklearn.frozen import FrozenEstimator

from carscope.estimators import Blind
from carscope.models.identity import enclosed
from carscope.util.files import is_installed

MOST_MEMBERS = 1000  # of one container. A vocabulary holds no parts


def parts_of(whole: Any) -> Iterator[Any]:
    """It, and then all that it refers to, nearest first."""
    leaves = (str, bytes, int, float, type, ModuleType, np.generic, np.ndarray, torch.Tensor)
    waiting, seen = [whole], set[int]()
    for part in waiting:
        if part is None or id(part) in seen or isinstance(part, (*leaves, pd.DataFrame, pd.Series)):
            continue
        seen.add(id(part))
        yield part
        waiting += islice(_members(part), MOST_MEMBERS)


def _members(part: Any) -> Any:
    if isinstance(part, dict):
        return dict.values(part)  # by dict's own method, as a lazy one would load everything
    if isinstance(part, list | tuple):
        return part
    if isinstance(part, MethodType):
        return [part.__self__]
    if isinstance(part, partial):
        return [part.func, *part.args, *part.keywords.values()]
    if isinstance(part, FunctionType):
        if is_installed(part.__code__.co_filename):
            return [*enclosed(part)]
        named = [part.__globals__.get(name) for name in part.__code__.co_names]
        return [*enclosed(part), *(part.__defaults__ or ()), *named]
    return [*getattr(part, "__dict__", {}).values()]


def last_step(model: Any) -> Any:
    """The estimator that makes the predictions of a pipeline, a search or a plain wrapper."""
    if steps := getattr(model, "steps", None):
        return last_step(steps[-1][1])
    if hasattr(model, "best_estimator_"):
        return last_step(model.best_estimator_)
    wraps = isinstance(model, FrozenEstimator | Blind)
    return last_step(model.estimator) if wraps else model

"""Reading class scores from a classifier's output."""

from typing import Any

import numpy as np
import torch

from carscope.arrays import Array
from carscope.errors import InputError
from carscope.method.probe import as_numpy


def class_logits(output: Any, labels: torch.Tensor) -> torch.Tensor:
    """The model's output as (examples, classes) logits, checked against ``labels``."""
    if not isinstance(output, torch.Tensor) or output.ndim != 2 or output.shape[1] < 2:
        found = f"shape {tuple(output.shape)}" if torch.is_tensor(output) else type(output).__name__
        raise InputError(
            f"The model must return logits of shape (examples, classes), not {found}. For one "
            "logit z, return the two columns (0, z)."
        )
    sums = output.detach().float().sum(dim=1)
    tolerance = 8 * torch.finfo(output.dtype).eps
    if output.min() >= 0 and torch.allclose(sums, torch.ones_like(sums), atol=tolerance, rtol=0):
        raise InputError("The model returns probabilities. Pass it without its final softmax.")
    if labels.max() >= output.shape[1]:
        raise InputError(
            f"The labels go up to {int(labels.max())}, but the model has {output.shape[1]} "
            "outputs. Number the classes from 0, in the order of the outputs."
        )
    return output


def class_indices(labels: Any, examples: int) -> Array:
    indices = one_label_each(labels, examples)
    if indices.dtype.kind not in "iub" or indices.min() < 0:
        raise InputError(
            "labels must be whole numbers from 0, in the order of the model's outputs."
        )
    return indices.astype(np.int64)


def one_label_each(labels: Any, examples: int) -> Array:
    labels = np.asarray(as_numpy(labels))
    if labels.shape != (examples,):
        raise InputError(f"labels has shape {labels.shape}. Give one for each of {examples} rows.")
    return labels

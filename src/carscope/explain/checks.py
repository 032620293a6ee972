"""Checking the labels and the classifier that the library's functions are given."""

from typing import Any

import numpy as np
import torch
from torch import nn

from carscope.errors import InputError
from carscope.examples.selection import Selection
from carscope.outputs.head import Head, recognise
from carscope.outputs.kinds import CLASSIFICATION, MULTILABEL
from carscope.pytorch.modules import borrowed
from carscope.pytorch.out_of_memory import with_smaller_batches
from carscope.util.arrays import Array, as_numpy


def classifier_head(model: nn.Module, inputs: Selection, labels: Array, batch_size: int) -> Head:
    with borrowed(model) as inner, torch.no_grad():

        def watch(size: int) -> tuple[torch.Tensor, str | None]:
            batch = next(inputs.batches(size))[1].placed(inner)
            return Head().watch(lambda: batch.run(inner), batch.size)

        values, name = with_smaller_batches(watch, batch_size)[0]
    if labels.max() >= max(2, values.shape[1]):
        raise InputError(
            f"The labels go up to {labels.max()}, but the model has {values.shape[1]} outputs. "
            "Number the classes from 0, in the order of the outputs."
        )
    kind = MULTILABEL if name == "sigmoid" and values.shape[1] > 1 else CLASSIFICATION
    # TCAV's signs are the same for one logit as for one probability.
    return Head(kind, recognise(values, name, kind, "auto" if values.shape[1] > 1 else "logits"))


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

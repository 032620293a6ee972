"""Global explanations: how strongly each class goes with a concept."""

from collections.abc import Mapping
from functools import partial
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import nn

from carscope.errors import InputError, unknown
from carscope.examples.selection import Selection
from carscope.models.layers.tap import Network, Tap, halves_batches, tapped
from carscope.models.passes import fill, require_finite
from carscope.models.pytorch import TorchModel
from carscope.outputs.head import Head, recognise
from carscope.outputs.kinds import CLASSIFICATION, MULTILABEL
from carscope.probes.fast.stored_rows import BLOCK_VALUES
from carscope.probes.linear import LinearProbe
from carscope.probes.probe import Probe
from carscope.pytorch.batch import Batch
from carscope.pytorch.modules import borrowed
from carscope.pytorch.out_of_memory import with_smaller_batches
from carscope.util import progress
from carscope.util.arrays import Array, as_numpy
from carscope.util.recall import Recall, afresh

OUTPUTS = ("probability", "logit")


def tcar(probe: Probe, X: Any, labels: Any) -> pd.Series:
    """For each label, the share of its activations ``X`` that lie in the concept's region.

    This is association. It never looks past the layer, so it cannot say that a prediction
    depends on the concept.

    Examples
    --------
    >>> import carscope
    >>> X, y = [[0], [1], [2], [3], [4], [5]], [0, 0, 0, 1, 1, 1]
    >>> carscope.tcar(carscope.CAR().fit(X, y), X, ["cat"] * 2 + ["dog"] * 4).to_dict()
    {'cat': 0.0, 'dog': 0.75}
    """
    inside = probe.predict(X) == probe.classes_[1]
    return share_by_label(inside, one_label_each(labels, len(inside))).rename("tcar")


def tcav(
    probe: LinearProbe,
    model: nn.Module,
    inputs: Any,
    labels: Any,
    *,
    layer: str,
    output: str = "probability",
    batch_size: int = 256,
    pooling: str = "none",
) -> pd.Series:
    """For each class, the share of its examples whose ``output`` rises along the concept's vector.

    ``probe`` is a CAV or MeanDifference fitted at ``layer`` with ``pooling``, and ``labels`` index
    the model's outputs. ``output="logit"`` is what Captum's TCAV differentiates; under a linear
    head it gives only 0 or 1. The score counts signs, so it does not say how large an effect is.

    Examples
    --------
    >>> import carscope, torch
    >>> model, X = torch.nn.Sequential(torch.nn.Identity()), torch.eye(2)
    >>> towards_1 = carscope.MeanDifference().fit(X, [0, 1])
    >>> carscope.tcav(towards_1, model, X, [0, 1], layer="0").to_dict()
    {0: 0.0, 1: 1.0}
    """
    if not isinstance(probe, LinearProbe):
        raise InputError("TCAV needs a direction: pass a CAV or MeanDifference. A CAR has tcar.")
    if output not in OUTPUTS:
        raise unknown("output", output, OUTPUTS)
    probe._check_fitted()
    network = TorchModel.for_layers(model, {layer: pooling}, batch_size)
    examples = Selection.of(network.examples(inputs))
    classes = one_label_each(labels, len(examples))
    if classes.dtype.kind not in "iub" or classes.min() < 0:
        raise InputError(
            "labels must be whole numbers from 0, in the order of the model's outputs."
        )
    classes = classes.astype(np.int64)
    network.head = classifier_head(model, examples, classes, batch_size)
    slopes = sensitivities(network, examples, classes, {layer: probe.coef_}, (output,))[output]
    if layer not in slopes:
        raise InputError(
            f"No gradient flows from the model's output to layer {layer!r}. Name a layer that "
            "the output depends on, with no detach() or no_grad() after it."
        )
    return share_by_label(slopes[layer][:, 0] > 0, as_numpy(labels)).rename("tcav")


def sensitivities(
    network: Network,
    inputs: Selection,
    classes: Array,
    vectors: Mapping[str, Array],
    outputs: tuple[str, ...] = OUTPUTS,
    recall: Recall = afresh,
) -> dict[str, dict[str, Array]]:
    """By output and layer: slopes (examples, vectors) of each example's class along the vectors.

    A layer that no gradient reaches is left out. ``recall`` is given places among the inputs.
    """
    slopes = {
        output: {layer: np.empty((len(inputs), len(vectors[layer]))) for layer in vectors}
        for output in outputs
    }
    layers, order = list(vectors), inputs.by_length()
    width = len(outputs) * sum(directions.shape[1] for directions in vectors.values())
    step = 2 ** int(np.log2(max(2, BLOCK_VALUES // width)))
    for start in range(0, len(inputs), step):
        rows = order[start : start + step]
        compute = partial(
            _all_gradients, network, inputs.take(rows), classes[rows], layers, outputs
        )
        with progress.part_of(start, len(inputs)):
            recalled = recall(rows, (classes[rows], layers, outputs), compute)
        for output, layer in product(outputs, layers):
            if (gradient := recalled.get(f"{output}/{layer}")) is None:
                slopes[output].pop(layer, None)
            elif gradient.shape[1] != vectors[layer].shape[1]:
                raise InputError(
                    f"The probe was fitted on {vectors[layer].shape[1]} values an example, but "
                    f"layer {layer!r} has {gradient.shape[1]}. Name the layer and the pooling "
                    "that it was fitted on."
                )
            elif layer in slopes[output]:
                slopes[output][layer][rows] = gradient @ vectors[layer].T
    for by_layer in slopes.values():
        for layer, values in by_layer.items():
            require_finite(values, f"gradients at layer {layer!r}", inputs)
    return slopes


@halves_batches
def _all_gradients(
    network: Network, inputs: Selection, classes: Array, layers: list[str], outputs: tuple[str, ...]
) -> dict[str, Array]:
    """Collect gradients by "output/layer", for the layers that they reach in every batch."""
    arrays: dict[str, Array] = {}
    cut_off = set()
    with tapped(network, layers, inputs) as tap, torch.enable_grad():
        for rows, batch in tap.batches(inputs):
            for key, gradient in gradients(tap, batch, classes[rows], outputs).items():
                if gradient is None:
                    cut_off.add("/".join(key))
                else:
                    fill(arrays, "/".join(key), rows, as_numpy(gradient), inputs)
    return {name: values for name, values in arrays.items() if name not in cut_off}


def gradients(
    tap: Tap, batch: Batch, classes: Array, outputs: tuple[str, ...]
) -> dict[tuple[str, str], torch.Tensor | None]:
    """By (output, layer): the gradient of each example's class with respect to a move there."""
    moves: dict[str, torch.Tensor] = {}

    def no_move(layer: str, values: torch.Tensor) -> torch.Tensor:
        return moves.setdefault(layer, torch.zeros_like(values, requires_grad=True))

    logits = tap(batch, no_move)[0]
    kind, label = tap.network.kind, torch.from_numpy(classes).to(logits.device)
    slopes: dict[tuple[str, str], torch.Tensor | None] = dict.fromkeys(product(outputs, moves))
    for output in outputs:
        is_logit = output == "logit"
        score = logits.gather(1, label[:, None]) if is_logit else kind.log_odds(logits, label)
        if score.requires_grad:
            reached = torch.autograd.grad(
                score.sum(), [*moves.values()], allow_unused=True, retain_graph=True
            )
            slopes |= zip(product([output], moves), reached, strict=True)
    return slopes


def share_by_label(flags: Array, labels: Any) -> pd.Series:
    by_label = pd.Series(flags, index=pd.Index(np.asarray(labels), name="label"))
    if missing := by_label.index.isna().sum():
        raise InputError(f"{missing} examples have no label. Label them or leave them out.")
    return by_label.groupby(level="label").mean()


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


def one_label_each(labels: Any, examples: int) -> Array:
    labels = np.asarray(as_numpy(labels))
    if labels.shape != (examples,):
        raise InputError(f"labels has shape {labels.shape}. Give one for each of {examples} rows.")
    return labels

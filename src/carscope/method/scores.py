"""Global explanations: how strongly each class goes with a concept."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import nn

from carscope.arrays import Array
from carscope.errors import InputError, unknown
from carscope.method.classes import class_indices, class_logits, one_label_each
from carscope.method.layers import batches, check_inputs, require_finite, tapped
from carscope.method.linear import LinearProbe
from carscope.method.probe import Probe, as_numpy

OUTPUTS = ("probability", "logit")


def tcar(probe: Probe, X: Any, labels: Any) -> pd.Series:
    """For each label, the share of its activations ``X`` that lie in the concept's region.

    This is association. It never looks past the layer, so it cannot say that a prediction
    depends on the concept.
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
) -> pd.Series:
    """For each class, the share of its examples whose ``output`` rises along the concept's vector.

    ``probe`` is a CAV or MeanDifference fitted at ``layer``, ``model`` returns logits, and
    ``labels`` index them. ``output="logit"`` is what Captum's TCAV differentiates; under a linear
    head it gives only 0 or 1. The score counts signs, so it does not say how large an effect is.
    """
    if not isinstance(probe, LinearProbe):
        raise InputError("TCAV needs a direction: pass a CAV or MeanDifference. A CAR has tcar.")
    probe._check_fitted()
    slopes = sensitivities(
        model, inputs, labels, {layer: probe.coef_}, output=output, batch_size=batch_size
    )
    return share_by_label(slopes[layer][:, 0] > 0, as_numpy(labels)).rename("tcav")


def sensitivities(
    model: nn.Module,
    inputs: Any,
    labels: Any,
    vectors: Mapping[str, Array],
    *,
    output: str,
    batch_size: int = 256,
) -> dict[str, Array]:
    """Slopes (examples, vectors) of each example's own class along each layer's vectors."""
    if output not in OUTPUTS:
        raise unknown("output", output, OUTPUTS)
    check_inputs(inputs)
    classes = torch.from_numpy(class_indices(labels, len(inputs)))
    slopes = {layer: np.empty((len(inputs), len(vectors[layer]))) for layer in vectors}
    with tapped(model, list(vectors)) as tap, torch.enable_grad():
        for rows, batch in batches(model, inputs, batch_size):
            result, outputs = tap(batch)
            score = _class_score(class_logits(result, classes), classes[rows], output)
            for layer, gradient in _gradients(score, outputs).items():
                if gradient.shape[1] != vectors[layer].shape[1]:
                    raise InputError(
                        f"The probe was fitted on {vectors[layer].shape[1]} values an example, but "
                        f"layer {layer!r} has {gradient.shape[1]}. Name the layer it was fitted on."
                    )
                slopes[layer][rows] = gradient @ vectors[layer].T
    for layer, values in slopes.items():
        require_finite(values, f"gradients at layer {layer!r}")
    return slopes


def share_by_label(flags: Array, labels: Any) -> pd.Series:
    by_label = pd.Series(flags, index=pd.Index(np.asarray(labels), name="label"))
    if missing := by_label.index.isna().sum():
        raise InputError(f"{missing} examples have no label. Label them or leave them out.")
    return by_label.groupby(level="label").mean()


def _class_score(logits: torch.Tensor, classes: torch.Tensor, output: str) -> torch.Tensor:
    own = classes.to(logits.device)[:, None]
    score = logits.gather(1, own)[:, 0]
    if output == "logit":
        return score
    # The log-odds rise exactly where the probability does, and their gradient does not round to
    # zero when the model is confident.
    return score - logits.scatter(1, own, -torch.inf).logsumexp(dim=1)


def _gradients(score: torch.Tensor, outputs: Mapping[str, torch.Tensor]) -> dict[str, Array]:
    reached = score.requires_grad and all(output.requires_grad for output in outputs.values())
    gradients = (
        torch.autograd.grad(score.sum(), list(outputs.values()), allow_unused=True)
        if reached
        else [None] * len(outputs)
    )
    found = {}
    for layer, gradient in zip(outputs, gradients, strict=True):
        if gradient is None:
            raise InputError(
                f"No gradient flows from the model's output to layer {layer!r}. Name a layer that "
                "the output depends on, with no detach() or no_grad() after it."
            )
        found[layer] = as_numpy(gradient.reshape(len(gradient), -1))
    return found

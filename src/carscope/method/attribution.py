"""Which input features carry a concept, or a class, through Captum."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from captum.attr import GradientShap, IntegratedGradients
from torch import nn

from carscope.arrays import Array
from carscope.errors import InputError, require_count, unknown
from carscope.method.car import CAR
from carscope.method.classes import class_indices, class_logits
from carscope.method.density import Density
from carscope.method.layers import batches, check_inputs, for_model, require_finite, tapped
from carscope.method.probe import as_numpy

METHODS = ("integrated_gradients", "gradient_shap")


def attribute(
    probe: CAR,
    model: nn.Module,
    inputs: Any,
    *,
    layer: str,
    method: str = "integrated_gradients",
    baseline: Any = 0.0,
    n_steps: int = 50,
    batch_size: int = 256,
    random_state: int = 0,
) -> Array:
    """Each input feature's share of the concept's density at ``layer``, shaped like ``inputs``.

    An example's attributions add up to its density less the baseline's, more closely as
    ``n_steps`` grows. Positive ones push it towards the concept.

    Parameters
    ----------
    probe : a CAR fitted at ``layer``. Call its ``tune_density`` first for the paper's method.
    method : "integrated_gradients" or "gradient_shap".
    baseline : the input without information: a number, one example, or one for each input.
    n_steps : points between baseline and input. GradientShap draws them from ``random_state``.
    batch_size : points that go through the model at once, rounded to whole examples.
    """
    if not isinstance(probe, CAR):
        raise InputError(f"Attribution needs a concept density: pass a fitted CAR, not {probe!r}.")
    with tapped(model, layer) as tap:
        check_inputs(inputs)
        density = Density(probe, for_model(model, inputs[:1]).device)
        return _explain(
            lambda batch: density(tap(batch)[1][layer]),
            model,
            inputs,
            None,
            method=method,
            baseline=baseline,
            n_steps=n_steps,
            batch_size=batch_size,
            seed=random_state,
        )


def attribute_class(
    model: nn.Module, inputs: Any, labels: Any, *, method: str, n_steps: int, random_state: int
) -> Array:
    """Vanilla attribution: each feature's share of the probability of the example's class."""
    classes = torch.from_numpy(class_indices(labels, len(inputs)))
    with tapped(model, []) as tap:
        return _explain(
            lambda batch: class_logits(tap(batch)[0], classes).softmax(dim=1),
            model,
            inputs,
            classes,
            method=method,
            n_steps=n_steps,
            seed=random_state,
        )


def _explain(
    function: Callable[[torch.Tensor], torch.Tensor],
    model: nn.Module,
    inputs: Any,
    targets: torch.Tensor | None,
    *,
    method: str,
    n_steps: int,
    seed: int,
    baseline: Any = 0.0,
    batch_size: int = 256,
) -> Array:
    if method not in METHODS:
        raise unknown("attribution method", method, METHODS)
    require_count("n_steps", n_steps, least=2)
    require_count("batch_size", batch_size)
    if not for_model(model, inputs[:1]).is_floating_point():
        raise InputError(
            "Attribution needs floating-point inputs. Convert them, or for tokens pass their "
            "embeddings with the part of the model that follows."
        )
    baselines = _baselines(baseline, tuple(inputs.shape))
    # GradientShap treats several baselines as one pool, so an example with its own goes alone.
    alone = method == "gradient_shap" and baselines.strides[0] != 0
    parts = []
    with _seeded(seed):
        for rows, batch in batches(model, inputs, 1 if alone else max(1, batch_size // n_steps)):
            start = for_model(model, baselines[rows])
            target = None if targets is None else targets[rows].to(batch.device)
            if method == "gradient_shap":
                part = GradientShap(function).attribute(batch, start[:1], n_steps, target=target)
            else:
                part = IntegratedGradients(function).attribute(
                    batch, start, target, n_steps=n_steps
                )
            parts.append(as_numpy(part.to(batch.dtype)))
    attributions = np.concatenate(parts)
    require_finite(attributions, "attributions")
    return attributions


def _baselines(baseline: Any, shape: tuple[int, ...]) -> Array:
    try:
        return np.broadcast_to(np.asarray(as_numpy(baseline), dtype=np.float64), shape)
    except (TypeError, ValueError):
        raise InputError(
            f"baseline must be a number, one example of shape {shape[1:]}, or one for each input."
        ) from None


@contextmanager
def _seeded(seed: int) -> Iterator[None]:
    """Captum draws from the global generators: seed numpy's, and leave both as they were."""
    state = np.random.get_state()
    np.random.seed(seed)
    try:
        with torch.random.fork_rng(devices=[]):
            yield
    finally:
        np.random.set_state(state)

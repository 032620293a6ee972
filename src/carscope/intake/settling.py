"""Settling, by trial passes, how a model is to be run and read."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from carscope.config.memory import Budget
from carscope.config.params import AuditParams
from carscope.errors import CarscopeError, InputError, first_line, unknown
from carscope.examples.registry import ExampleRegistry
from carscope.examples.selection import Selection
from carscope.intake import labels as labelling
from carscope.models.base import ContradictionError, Model
from carscope.models.decisions import with_its_decisions
from carscope.outputs.head import recognise
from carscope.outputs.kinds import OUTPUT_KINDS, REGRESSION
from carscope.pytorch.out_of_memory import is_out_of_memory, with_smaller_batches
from carscope.util.wording import listed

RETURNS = ("auto", "logits", "probabilities")


@contextmanager
def trying(inputs: Selection) -> Iterator[None]:
    """Report a model's failure on its first examples as a problem with those inputs."""
    try:
        yield
    except (CarscopeError, MemoryError):
        raise
    except Exception as error:
        if is_out_of_memory(error):
            raise
        raise InputError(
            f"The model fails on examples such as {inputs.described(0)}, with "
            f"{type(error).__name__}: {first_line(error)}. Two of them make {_shapes(inputs)}. "
            "Check the inputs and their preprocessing against what the model was trained on."
        ) from error


def _shapes(inputs: Selection) -> str:
    if inputs.source().recipient.module is None:
        two = inputs.take(inputs.trial_rows(2)).selected()
        return f"a {type(two).__name__} of shape {getattr(two, 'shape', (2,))}"
    batch = inputs.trial_batch(2)
    named: dict[Any, Any] = {f"argument {n}": value for n, value in enumerate(batch.args, 1)}
    return listed(
        f"{name}: {tuple(value.shape)} {value.dtype}" if torch.is_tensor(value) else str(name)
        for name, value in (named | dict(batch.kwargs)).items()
    )


def settled(
    model: Model, registry: ExampleRegistry, params: AuditParams, with_layers: bool
) -> tuple[Model, int]:
    """Settle the model's batch size, head, layers and pooling, and count its outputs."""
    for name, known in {"task": ("auto", *OUTPUT_KINDS), "returns": RETURNS}.items():
        if getattr(model.settings, name) not in known:
            raise unknown(name, getattr(model.settings, name), known)
    inputs, asked = registry.inputs(), params.batch_size
    model = model.suited_to(inputs, Budget(params.memory_gb).share if asked == "auto" else np.inf)

    def settle(size: int) -> tuple[Model, int]:
        headed, outputs = with_head(replace(model, batch_size=size), registry)
        with trying(inputs):
            headed.require_sound(inputs)
            return headed.with_layers(inputs) if with_layers else headed, outputs

    size = model.batch_size if asked == "auto" else asked
    size = 1 if inputs.source().alone and model.has_layers else size
    return with_smaller_batches(settle, size)[0]


def with_head(
    model: Model, registry: ExampleRegistry, *, compared: bool = False
) -> tuple[Model, int]:
    """Settle the model's head, and count its outputs.

    If ``compared``, its predictions are the model's own. A predictor is then read by the first of
    its methods that gives them, which ``predict`` always does.
    """
    inputs, contradictions = registry.inputs(), []
    for reading in model.readings():
        try:
            with trying(inputs):
                headed, outputs = _headed(reading, registry)
                classes = labelling.interpret(registry, headed, outputs).classes
                return with_its_decisions(headed, inputs, classes) if compared else headed, outputs
        except ContradictionError as error:
            contradictions.append(error)
    raise contradictions[-1]


def _headed(model: Model, registry: ExampleRegistry) -> tuple[Model, int]:
    values, squash, ending, returns = model.sample(registry.inputs())
    outputs, kind = values.shape[1], OUTPUT_KINDS.get(model.settings.task)
    may_be_quantity = model.settings.score or (outputs == 1 and not model.has_layers)
    if (
        may_be_quantity
        and not (labelling.known_labels(registry.labels) or ending)
        and returns == "auto"
    ):
        kind = kind or REGRESSION
    kind = kind or labelling.infer_kind(registry.labels, outputs, ending)
    if returns == "probabilities" and ending != squash:
        recognise(values, ending, kind, returns)  # which refuses a task that does not fit them
    head = replace(model.head, kind=kind, returns=recognise(values, squash, kind, returns))
    return replace(model, head=head), outputs


def layer_widths(model: Model, inputs: Selection) -> dict[str, int]:
    """Measure each layer's width, and check that all sources of examples give the same."""
    firsts = inputs.take(np.repeat(np.unique(inputs.part, return_index=True)[1], 2))
    for start in range(0, len(firsts), 2):
        with trying(firsts.take([start, start + 1])):
            rows = [0, 1, start, start + 1] if model.pooling and start else [start, start + 1]
            widths = model.widths(firsts.take(rows), list(model.pooling))
    return widths

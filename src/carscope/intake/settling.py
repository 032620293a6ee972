"""Settling, by trial passes, how a model is to be run and read."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import pandas as pd
import torch

from carscope.config.memory import Budget
from carscope.config.params import AuditParams
from carscope.errors import CarscopeError, InputError, first_line, unknown
from carscope.examples.registry import ExampleRegistry
from carscope.intake import labels as labelling
from carscope.models.decisions import ContradictionError, are_decisions, with_own_decisions
from carscope.models.features import has_regions
from carscope.models.kinds import Adapted, generates
from carscope.models.layers import trial_passes
from carscope.models.layers.pooling import POOLINGS
from carscope.models.layers.tap import Network
from carscope.models.predictor import LAYER, Predictor
from carscope.models.pytorch import by_layer, widths_of
from carscope.models.structured import Scored
from carscope.outputs.head import Head, recognise
from carscope.outputs.kinds import OUTPUT_KINDS, REGRESSION, OutputKind
from carscope.pytorch.batch import Batch, Inputs
from carscope.pytorch.modules import borrowed, unwrapped
from carscope.pytorch.out_of_memory import is_out_of_memory, with_smaller_batches
from carscope.util.wording import listed

RETURNS = ("auto", "logits", "probabilities")


BULK_BATCH = 4096  # examples, for a predictor


@contextmanager
def trying(inputs: Inputs) -> Iterator[None]:
    """Report a model's failure on its first examples as a problem with those inputs."""
    try:
        yield
    except (CarscopeError, MemoryError):
        raise
    except Exception as error:
        if is_out_of_memory(error):
            raise
        batch = trial_passes.trial_batch(inputs, 2)
        names = [*(f"argument {n + 1}" for n in range(len(batch.args))), *batch.kwargs]
        shapes = [
            f"{name}: {tuple(value.shape)} {value.dtype}" if torch.is_tensor(value) else str(name)
            for name, value in zip(names, [*batch.args, *batch.kwargs.values()], strict=True)
        ]
        if batch.given:
            kind = type(batch.given.examples).__name__
            shapes = [f"a {kind} of shape {getattr(batch.given.examples, 'shape', (2,))}"]
        reason = first_line(error)
        raise InputError(
            f"The model fails on examples such as {inputs.described(0)}, with "
            f"{type(error).__name__}: {reason}. Two of them make {listed(shapes)}. Check the "
            "inputs and their preprocessing against what the model was trained on."
        ) from error


def settled_network(
    model: Adapted, registry: ExampleRegistry, params: AuditParams, with_layers: bool
) -> tuple[Network, int]:
    """The model with its head, layers and pooling settled, and its number of outputs."""
    for name, known in {"task": ("auto", *OUTPUT_KINDS), "returns": RETURNS}.items():
        if getattr(model.settings, name) not in known:
            raise unknown(name, getattr(model.settings, name), known)
    if generates(unwrapped(model.module)) and not model.readout and not model.settings.output:
        raise InputError(
            "This is a language model. Name the continuations to compare in choices, such as "
            '[" is", " are"].'
        )
    if model.predictor:
        given = () if registry.data.labels is None else registry.data.labels
        model.predictor.labels = pd.Series(np.ravel(given)).dropna().unique().tolist()
        if (raw := registry.data.source.raw) and raw.table is not None:
            model.predictor.keep_categories_in(raw.table)
    if isinstance(model.readout, Scored) and model.readout.seeks_added_tokens:
        model.readout.find_added_tokens(trial_passes.trial_batch(registry.inputs(), 64))
    size = _batch_size(registry.inputs(), params)
    fitted = params.batch_size == "auto" and not model.predictor
    room = Budget(params.memory_gb).share if fitted else np.inf
    return with_smaller_batches(
        lambda size: _network(
            Network(model.module, {}, None, size, room), model, registry, with_layers
        ),
        size,
    )[0]


def _batch_size(inputs: Inputs, params: AuditParams) -> int:
    if inputs.sources[0].alone:
        return 1
    if params.batch_size != "auto":
        return params.batch_size
    if given := inputs.batch([0]).given:
        return BULK_BATCH if has_regions(given.examples) else 32
    return 32 if trial_passes.is_costly(inputs) else 256


def with_head(
    network: Network, model: Adapted, registry: ExampleRegistry, *, compared: bool = False
) -> tuple[Network, int]:
    """The network with its head, and its number of outputs.

    If ``compared``, its predictions are the model's own. A predictor is then read by the first of
    its methods that gives them, which ``predict`` always does.
    """
    predictor, inputs = model.predictor, registry.inputs()
    methods = iter(predictor.methods if predictor else [""])
    method = next(methods)
    while True:
        if predictor:
            predictor.use(method)
        try:
            with trying(inputs):
                head, outputs = _head(network, model, registry)
                classes = labels_of(model, registry, head.kind, outputs).classes
                headed = replace(network, head=head)
                return with_own_decisions(headed, inputs, classes) if compared else headed, outputs
        except ContradictionError:
            if not (method := next(methods, "")):
                raise


def labels_of(
    model: Adapted, registry: ExampleRegistry, kind: OutputKind, outputs: int
) -> labelling.Labels:
    return labelling.interpret(registry.labels, registry.data.labels, kind, outputs, model)


def _head(network: Network, model: Adapted, registry: ExampleRegistry) -> tuple[Head, int]:
    settings, inputs, predictor = model.settings, registry.inputs(), model.predictor
    head = Head(output=settings.output, readout=model.readout)
    with borrowed(network.module) as inner, torch.no_grad():
        # More examples are needed only to tell small logits from probabilities.
        for count in (256,) if predictor else (8, 32):
            batch = trial_passes.trial_batch(inputs, max(2, min(count, network.batch_size)))
            values, squashed = head.watch(inner, batch.placed(inner))
            if squashed or values.min() < 0 or values.max() > 1 or settings.returns != "auto":
                break
    squash, returns = squashed[0] if squashed else None, settings.returns
    outputs, kind = values.shape[1], OUTPUT_KINDS.get(settings.task)
    ending, unlabelled = squash, not labelling.known_labels(registry.labels)
    if predictor:
        if returns == "auto" or predictor.method != predictor.methods[0]:
            returns = predictor.returns
        if not (squash or predictor.quantities):
            ending, returns = _ending(predictor, batch, values, returns)
    quantity = model.settings.score or (predictor and outputs == 1)
    if quantity and unlabelled and not ending and returns == "auto":
        kind = kind or REGRESSION
    kind = kind or labelling.infer_kind(registry.labels, outputs, ending)
    if returns == "probabilities" and ending != squash:
        recognise(values, ending, kind, returns)  # which refuses a task that does not fit them
    return replace(head, kind=kind, returns=recognise(values, squash, kind, returns)), outputs


def _ending(
    predictor: Predictor, batch: Batch, values: torch.Tensor, returns: str
) -> tuple[str | None, str]:
    """The function that makes probabilities of its scores, and what it returns."""
    assert batch.given
    outputs, decided = values.shape[1], None
    if predictor.decider not in ("", predictor.method):
        decided = predictor.decisions(batch.given.examples)
        decided = decided if are_decisions(decided) else None
    if decided is not None:
        predictor.learn_classes(values.numpy(), decided)
        if len(predictor.classes) not in (0, max(outputs, 2)):  # a score for each pair, say
            raise ContradictionError(
                f"The model gives {outputs} scores for {len(predictor.classes)} classes."
            )
    # How many labels it gives each example, if it decides them one by one.
    counts = decided.sum(axis=1) if decided is not None and decided.ndim == 2 else None
    if returns != "logits" and not ((values < 0) | (values > 1)).any():
        # No sigmoid can be watched here, and so many logits would not all lie from 0 to 1.
        adds_up = outputs > 1 and bool(((values.sum(dim=1) - 1).abs() < 0.01).all())
        one_each = counts is None or bool((counts == 1).all())
        return "softmax" if adds_up and one_each else "sigmoid", "probabilities"
    if counts is not None:
        return "sigmoid", returns
    names_classes = predictor.method == "decision_function" and predictor.classes
    return "softmax" if decided is not None or names_classes else None, returns


def _network(
    network: Network, model: Adapted, registry: ExampleRegistry, with_layers: bool
) -> tuple[Network, int]:
    inputs, settings = registry.inputs(), model.settings
    network, outputs = with_head(network, model, registry)
    with trying(inputs):
        trial_passes.require_independent(network, inputs, [])
        if not with_layers:
            return network, outputs
        if model.predictor:
            if [*settings.layers] not in ([], [LAYER]):
                raise InputError("This model has no layers to read. Leave layers out.")
            return replace(network, pooling={LAYER: "none"}), outputs
        layers = list(settings.layers) or trial_passes.spread(network, inputs)
        pooling = by_layer(settings.pooling, layers, "auto")
        for choice in pooling.values():
            if choice not in ("auto", *POOLINGS):
                raise unknown("pooling", choice, ("auto", *POOLINGS))
        network = replace(network, pooling=pooling)
        network = replace(network, pooling=trial_passes.settle_pooling(network, inputs))
        trial_passes.require_independent(network, inputs, layers)
        for layer in settings.layers:
            _require_reaches_output(network, inputs, layer)
    return network, outputs


def _require_reaches_output(network: Network, inputs: Inputs, layer: str) -> None:
    if trial_passes.carries(network, inputs, layer) == "nothing":
        stem = layer.partition(":")[0]
        names = [info.name for info in trial_passes.list_layers(network.module, inputs)]
        parts = [name for name in names if name.startswith(f"{stem}:")]
        live = [
            repr(name) for name in parts if trial_passes.carries(network, inputs, name) != "nothing"
        ]
        remedy = f"It reads another of its outputs: name {listed(live)}." if live else ""
        raise InputError(
            f"The model's output does not depend on layer {layer!r}. "
            + (remedy or "Name a layer that feeds the output.")
        )


def layer_widths(network: Network, inputs: Inputs) -> dict[str, int]:
    """Each layer's width, after checking that all sources of examples give the same."""
    firsts = inputs.take(np.repeat(np.unique(inputs.part, return_index=True)[1], 2))
    for start in range(0, len(firsts), 2):
        with trying(firsts.take([start, start + 1])):
            rows = [0, 1, start, start + 1] if network.pooling and start else [start, start + 1]
            found = widths_of(network, firsts.take(rows), list(network.pooling))
    return found

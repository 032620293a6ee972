"""Short trial passes that find a model's layers and check that it can be audited."""

from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from math import prod
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.nn.utils.rnn import PackedSequence, pad_packed_sequence

from carscope.errors import InputError
from carscope.examples.selection import Selection
from carscope.models.base import Model
from carscope.models.layers.pooling import ONE_POSITION, real_positions
from carscope.models.layers.tap import Network, batch_axis, tapped
from carscope.models.passes import DEPENDS_ON_BATCH, OUTPUT, Results, require_alike
from carscope.pytorch.batch import LARGE_EXAMPLE, Batch, is_among
from carscope.pytorch.modules import borrowed, is_causal, named_layers
from carscope.pytorch.nested import spelled, tensors_in
from carscope.pytorch.precision import has_weights, rounding, stored_like
from carscope.util.wording import listed

WIDEST_UNPOOLED = 8192  # values, under automatic pooling
HEAVY = 1_000_000  # weights
SPREAD = 4  # layers chosen when none are named
PADDED_LEFT = (
    "change when it is padded on the left. Pad on the right and read the last real token, or have "
    "forward take position_ids."
)


@dataclass(frozen=True)
class LayerInfo:
    name: str  # as it is written in ``layers``
    kind: str
    shape: tuple[int, ...]  # for one example
    weighted_before: int  # calls of modules with weights, up to and including this one


def list_layers(model: nn.Module, inputs: Selection) -> list[LayerInfo]:
    """Every tensor that a module returns with an axis for the batch, in the order computed."""
    two, three = (_trace(model, inputs.batch([0] * copies)) for copies in (2, 3))
    larger = {layer.name: layer.shape for layer in three}
    layers = []
    for layer in two:
        if (axis := batch_axis(layer.shape, larger.get(layer.name, ()))) is not None:
            layers.append(replace(layer, shape=layer.shape[:axis] + layer.shape[axis + 1 :]))
    return layers


def spread(network: Network, inputs: Selection) -> list[str]:
    """Layers at even steps of depth, up to the last before the head.

    Whole blocks are preferred to their parts, and layers that carry everything to those that a
    skip connection goes round.
    """
    layers = list_layers(network.module, inputs)
    deepest = max((layer.weighted_before for layer in layers), default=0) - 1
    hidden = [layer for layer in layers if 0 < layer.weighted_before <= max(deepest, 1)]
    if not hidden:
        raise InputError("The model has no layer with weights that can be read. Name the layers.")
    chosen: dict[int, str] = {}
    carried = partial(carries, network, inputs)
    for step in range(SPREAD, 0, -1):
        target = deepest * step / SPREAD

        def rank(layer: LayerInfo, target: float = target) -> tuple[Any, ...]:
            distance = abs(layer.weighted_before - target)
            stretch = distance if target == deepest else round(distance * SPREAD / max(deepest, 1))
            passes_on = layer.kind.startswith(("Dropout", "Identity", "Flatten"))
            size, lateness = prod(layer.shape), hidden.index(layer)
            return stretch, layer.name.count("."), distance, -size, passes_on, -lateness

        nearest = sorted(hidden, key=rank)[:8]
        whole = (layer for layer in nearest if carried(layer.name) == "all")
        partial_ = (layer for layer in nearest if carried(layer.name) == "some")
        if best := next(whole, None) or next(partial_, None):
            chosen.setdefault(best.weighted_before, best.name)
    if not chosen:
        raise InputError("The model's output is the same whatever its layers give. Check weights.")
    return [chosen[depth] for depth in sorted(chosen)]


def carries(network: Network, inputs: Selection, layer: str) -> str:
    """How much of what the output depends on goes through the layer: "all", "some" or "nothing".

    The examples are exchanged while the layer is held at its old output, and the other way round.
    """
    one_position = network.pooling.get(layer) in ONE_POSITION and network.pooling[layer]
    rows = inputs.trial_rows(network.trial_size)
    question = "carries", layer, one_position, repr(network.head), inputs.batch(rows).digest()
    return network.tried(question, partial(_carries, network, inputs, rows, layer))


def require_reaches_output(network: Network, inputs: Selection, layer: str) -> None:
    if carries(network, inputs, layer) == "nothing":
        stem = layer.partition(":")[0]
        names = [info.name for info in list_layers(network.module, inputs)]
        parts = [name for name in names if name.startswith(f"{stem}:")]
        live = [repr(name) for name in parts if carries(network, inputs, name) != "nothing"]
        remedy = f"It reads another of its outputs: name {listed(live)}." if live else ""
        raise InputError(
            f"The model's output does not depend on layer {layer!r}. "
            + (remedy or "Name a layer that feeds the output.")
        )


def _carries(network: Network, inputs: Selection, rows: list[int], layer: str) -> str:
    with tapped(network, [layer], inputs) as tap, torch.no_grad():
        batch = inputs.batch(rows).placed(tap.model)
        others = (
            inputs.batch(np.roll(rows, 1)).placed(tap.model)
            if batch.joined
            else _exchanged(tap.model, batch)
        )
        kept: list[torch.Tensor] = []
        logits = tap.visit(batch, lambda _, output: kept.append(output.clone()))
        if network.pooling.get(layer) in ONE_POSITION:
            read = tap(batch)[1][layer]
            held = tap(others, lambda _, values: read - values)[0]
        else:
            held = tap.visit(others, lambda _, out: kept[0] if out.shape == kept[0].shape else out)
        free = network.tried(
            ("logits", repr(network.head), others.digest()),
            lambda: tap.visit(others, lambda *_: None),
        )
        change = (free - logits).abs().max()
        stays = (held - logits).abs().max() <= 0.01 * change
        if not (stays and change) and torch.equal(
            tap.visit(batch, lambda _, output: _scrambled(output)), logits
        ):
            return "nothing"
    return "all" if stays else "some"


def settle_pooling(network: Network, inputs: Selection) -> dict[str, str]:
    """The network's pooling, with "auto" decided and the layers in the order they run."""
    chosen = {}
    with tapped(
        replace(network, pooling=dict.fromkeys(network.pooling, "max")),
        list(network.pooling),
        inputs,
    ) as tap:
        with torch.no_grad():
            shapes: dict[str, torch.Size] = {}
            batch = inputs.trial_batch(network.trial_size).placed(tap.model)
            tap.visit(batch, lambda layer, output: shapes.update({layer: output.shape}))
        for layer, shape in shapes.items():
            layout, real, asked = tap.layouts[layer], tap.real[layer], network.pooling[layer]
            sizes = [batch.size, *shape[: layout.batch_axis], *shape[layout.batch_axis + 1 :]]
            positions = prod(sizes[1:]) // sizes[layout.channel_axis or -1] if len(sizes) > 2 else 0
            tokens = batch.tensors()[0]
            by_token = tokens.shape[1:] == (positions,) and not tokens.is_floating_point()
            decoded = batch.kwargs.get("decoder_input_ids", tokens[:0]).shape == (
                batch.size,
                positions,
            )
            if not positions:
                chosen[layer] = "none"
            elif asked != "auto":
                chosen[layer] = asked
            elif decoded or (by_token and (is_causal(tap.model) or batch.focus is not None)):
                chosen[layer] = "last"
            elif real is not None and real.shape[1] == positions:
                chosen[layer] = "masked_mean"
            else:
                # A detector's queries have no order, and its images no one size.
                varies = network.head.readout or inputs.sources[0].alone
                pooled = varies or prod(sizes[1:]) > WIDEST_UNPOOLED
                chosen[layer] = "mean" if pooled else "none"
    return chosen


def require_independent(network: Network, inputs: Selection, layers: Sequence[str]) -> None:
    with tapped(network, layers, inputs) as tap, torch.no_grad():
        rows = inputs.trial_rows(network.trial_size)
        rows = rows[:1] * 2 if inputs.source().alone else rows
        batch = inputs.batch(rows)

        def results(batch: Batch) -> Results:
            logits, hidden = tap(batch.placed(tap.model))
            return hidden | {OUTPUT: logits}

        together, again = results(batch), results(batch)
        # In twos, as some models squeeze a batch of one.
        apart = [results(inputs.batch([row, row])) for row in rows]
        if trimmed := _without_left_padding(tap.model, inputs, rows):
            place, unpadded = trimmed[0], results(trimmed[1])
            # An unpooled layer has fewer values without the padding, so those cannot be compared.
            apart[place] = {
                name: values
                if values.shape[1] == together[name].shape[1]
                else together[name][[place]]
                for name, values in unpadded.items()
            }
    pads_left = trimmed or _pads_left(batch.named(tap.model).get("attention_mask"))
    cause = PADDED_LEFT if pads_left else DEPENDS_ON_BATCH
    require_alike(together, again, apart, rounding(tap.model), cause)


def _pads_left(mask: torch.Tensor | None) -> bool:
    return mask is not None and mask.ndim == 2 and not mask[:, 0].all()


def _without_left_padding(
    model: nn.Module, inputs: Selection, rows: list[int]
) -> tuple[int, Batch] | None:
    """A row that is padded on the left even when alone: its place, and a batch of it unpadded."""
    for place, row in enumerate(rows):
        batch = inputs.batch([row, row])
        if (mask := batch.named(model).get("attention_mask")) is not None and _pads_left(mask):
            kept, shape = mask[0] != 0, mask.shape
            batch = replace(batch, focus=None if batch.focus is None else batch.focus[:, kept])
            return place, batch.map(lambda t: t[:, kept] if t.shape[:2] == shape else t)  # noqa: B023
    return None


def is_costly(inputs: Selection) -> bool:
    """Whether the examples are text or large, so that a pass over them is likely to be slow."""
    tensors = inputs.batch([0]).tensors()
    return sum(map(torch.numel, tensors)) > LARGE_EXAMPLE or not tensors[0].is_floating_point()


def is_heavy(model: Model, inputs: Selection) -> bool:
    """Whether a network's passes are likely to take most of a run's time."""
    if not isinstance(model, Network):
        return False
    return sum(map(torch.numel, model.module.parameters())) > HEAVY and is_costly(inputs)


def _exchanged(model: nn.Module, batch: Batch) -> Batch:
    """Each example with its neighbour's contents. Padding stays, as any layer may look at that."""
    side, real = batch.side_inputs(model), real_positions(model, batch)

    def exchange(tensor: torch.Tensor) -> torch.Tensor:
        if is_among(tensor, side) or not tensor.ndim:
            return tensor
        if real is None or tensor.shape[:2] != real.shape:
            return tensor.roll(1, 0)
        both = (real & real.roll(1, 0)).reshape(*real.shape, *[1] * (tensor.ndim - 2))
        return torch.where(both.to(tensor.device), tensor.roll(1, 0), tensor)

    return batch.map(exchange)


def _scrambled(output: torch.Tensor) -> torch.Tensor:
    if output.is_quantized:
        return stored_like(_scrambled(output.dequantize()), output)
    if not output.is_floating_point():
        return output.flip(tuple(range(output.ndim)))
    noise = torch.randn(output.shape, generator=torch.Generator().manual_seed(0)).to(output)
    return output + noise * (1 + output.abs().max())


def _trace(model: nn.Module, batch: Batch) -> list[LayerInfo]:
    calls: list[tuple[str, nn.Module, dict[str, tuple[int, ...]]]] = []

    def note(name: str, module: nn.Module, _inputs: Any, output: Any) -> None:
        shapes = {}
        for path, tensor in tensors_in(output).items():
            if isinstance(tensor, PackedSequence):
                tensor = pad_packed_sequence(tensor, batch_first=True)[0]
            if tensor.is_floating_point() or tensor.is_quantized:
                shapes[spelled(path)] = tuple(tensor.shape)
        calls.append((name, module, shapes))

    with borrowed(model) as inner, ExitStack() as hooks, torch.no_grad():
        first_names = {module: name for name, module in reversed(named_layers(model).items())}
        for module, name in first_names.items():
            if name and not isinstance(module, torch.jit.ScriptModule):
                hooks.enter_context(module.register_forward_hook(partial(note, name)))
        batch.placed(inner).run(inner)
    totals, so_far = Counter(name for name, *_ in calls), Counter[str]()
    layers, weighted = [], 0
    for name, module, shapes in calls:
        so_far[name] += 1
        weighted += has_weights(module)
        stem = name if totals[name] == 1 else f"{name}#{so_far[name]}"
        for part, shape in shapes.items():
            address = f"{stem}:{part}" if part and len(shapes) > 1 else stem
            layers.append(LayerInfo(address, type(module).__name__, shape, weighted))
    return layers

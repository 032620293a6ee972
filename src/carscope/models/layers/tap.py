"""Forward hooks that read, and can change, the output of named layers."""

import math
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from functools import cache, partial, wraps
from typing import Any, Concatenate, ParamSpec, TypeAlias, TypeVar
from weakref import WeakKeyDictionary

import torch
from torch import nn
from torch.nn.utils.rnn import PackedSequence, pack_padded_sequence, pad_packed_sequence

from carscope.errors import CarscopeError, InputError, unknown
from carscope.examples.selection import Selection
from carscope.models.base import Model
from carscope.models.layers.axes import ChannelCall, channel_axis, channels_of
from carscope.models.layers.pooling import POOLINGS, Layout, Pooled, real_positions
from carscope.pytorch.batch import Batch
from carscope.pytorch.modules import CONTINUING, all_names, borrowed, named_layers
from carscope.pytorch.nested import choose, replaced, tensors_in
from carscope.pytorch.out_of_memory import is_out_of_memory, with_smaller_batches
from carscope.pytorch.precision import plain
from carscope.util import progress
from carscope.util.arrays import Array

P = ParamSpec("P")
T = TypeVar("T")
# (layer, its activations) -> what to add to them before the model runs on
Edit: TypeAlias = Callable[[str, torch.Tensor], torch.Tensor]
GIVEN = "<input>"  # as a layer's part: what the module is given, in place of what it returns


@dataclass(eq=False, repr=False)
class Network(Model):
    """A model whose layers can be hooked and differentiated."""

    module: nn.Module
    room: float = math.inf  # bytes for one batch, which lower the batch size if need be
    # What trial passes have shown, by module. Copies with other settings share it.
    trials: WeakKeyDictionary[nn.Module, dict[Any, Any]] = field(default_factory=WeakKeyDictionary)

    has_layers = True

    @property
    def channel_axis(self) -> int | None:
        """That of every layer, if the model's library fixes it."""
        return None

    def tried(self, question: Any, trial: Callable[[], T]) -> T:
        known = self.trials.setdefault(self.module, {})
        if question not in known:
            known[question] = trial()
        return known[question]


@dataclass(frozen=True)
class Address:
    """``name``, ``name#2`` for a module's second call, or ``name:1:0`` for a part of its output."""

    name: str
    module: nn.Module
    call: int | None
    part: str

    @classmethod
    def parse(cls, layer: str, model: nn.Module) -> "Address":
        modules = all_names(model)
        if layer in modules:
            return cls(layer, modules[layer], None, "")
        parts = re.fullmatch(r"([^#:]*)(?:#([1-9]\d*))?(?::(.+))?", str(layer))
        if not parts or parts[1] not in modules:
            raise unknown("layer", parts[1] if parts else layer, filter(None, named_layers(model)))
        return cls(parts[1], modules[parts[1]], int(parts[2]) if parts[2] else None, parts[3] or "")


class Tap:
    """Runs the model, and returns its logits with the tapped layers' activations."""

    def __init__(self, network: Network, model: nn.Module, layers: Sequence[str]) -> None:
        self.network, self.model, self.batch_size = network, model, network.batch_size
        self.addresses = {layer: Address.parse(layer, network.module) for layer in layers}
        for layer in layers:
            if network.pooling.get(layer, "none") not in POOLINGS:
                raise unknown("pooling", network.pooling[layer], POOLINGS)
        self.layouts = dict.fromkeys(layers, Layout())
        self.real: dict[str, torch.Tensor | None] = {}  # each layer's mask, in the last pass
        self._calls: dict[str, int] = {}
        self._visit: Callable[[str, torch.Tensor], torch.Tensor | None] = _ignore

    def __call__(
        self, batch: Batch, edit: Edit | None = None
    ) -> tuple[torch.Tensor, dict[str, torch.Tensor]]:
        """``batch`` is already on the model's device. The layers come in the order they ran."""
        hidden: dict[str, torch.Tensor] = {}
        differentiating = torch.is_grad_enabled()

        def read(layer: str, output: torch.Tensor) -> torch.Tensor | None:
            layout, pooling = self.layouts[layer], self.network.pooling.get(layer, "none")
            if output.shape[layout.batch_axis :][:1] != (batch.size,):
                raise _no_batch_axis(layer, output.shape, batch.size)
            # A model may run its frozen part under no_grad.
            with torch.set_grad_enabled(differentiating):
                pooled = Pooled(layer, output, layout, pooling, self.real[layer])
                hidden[layer] = pooled.values
                return pooled.moved(edit(layer, pooled.values)) if edit else None

        return self.visit(batch, read), hidden

    def visit(
        self, batch: Batch, visit: Callable[[str, torch.Tensor], torch.Tensor | None]
    ) -> torch.Tensor:
        """One pass, in which ``visit`` sees each layer's whole output and may replace it."""
        self._calls, self._visit = dict.fromkeys(self.addresses, 0), visit
        self.real = dict.fromkeys(self.addresses, real_positions(self.model, batch))
        if batch.focus is not None:
            pooling = self.network.pooling
            self.real |= {layer: batch.focus for layer in self.real if pooling.get(layer) == "last"}
        head, model = self.network.head, self.model
        try:
            with head.watching() as watcher:
                output = head.readout(model, batch) if head.readout else batch.run(model)
        finally:
            self._visit = _ignore  # or a cycle holds the activations until the next collection
        for layer, address in self.addresses.items():
            _check_calls(address, self._calls[layer])
        return head.logits(output, batch.size, watcher)

    def batches(self, inputs: Selection) -> Iterator[tuple[Array, Batch]]:
        """Yield rows of ``inputs``, on the model's device and in its precision."""
        done = 0
        for rows, batch in inputs.batches(self.batch_size):
            progress.display().advance(done, len(inputs), "examples")
            yield rows, batch.placed(self.model)
            done += len(rows)

    def find_layouts(self, inputs: Selection) -> None:
        find = cache(partial(self._found_layouts, inputs))
        for layer in self.addresses:
            pooled = self.network.pooling.get(layer, "none") != "none"
            self.layouts[layer] = self.network.tried(
                ("layout", layer, pooled),
                lambda: find()[layer],  # noqa: B023
            )

    def _found_layouts(self, inputs: Selection) -> dict[str, Layout]:
        """The examples lie along the axis that grows when one example is given twice, then thrice.

        Shapes alone cannot say: a sequence may be as long as the batch is large.
        """
        try:
            two, three = (inputs.batch([0] * copies).placed(self.model) for copies in (2, 3))
            batch, seen, larger = two, self._trace(two), self._trace(three)
        except RuntimeError as error:
            if is_out_of_memory(error):
                raise
            # The model may take only one size of batch. Any other fault recurs here.
            batch = inputs.batch([0] * min(self.batch_size, len(inputs))).placed(self.model)
            seen, larger = self._trace(batch), {}
        layouts = {}
        for layer, (output, earlier) in seen.items():
            axis = batch_axis(output.shape, larger[layer][0].shape) if larger else 0
            if axis is None:
                raise _no_batch_axis(layer, larger[layer][0].shape, 3)

            def rerun(layer: str = layer, axis: int = axis) -> torch.Tensor:
                return self._trace(batch)[layer][0].movedim(axis, 0)

            pooled = self.network.pooling.get(layer, "none") != "none"
            channels = self.network.channel_axis
            if pooled and channels is None:
                channels = channel_axis(output.movedim(axis, 0), earlier, rerun)
            layouts[layer] = Layout(axis, channels)
        return layouts

    def _trace(self, batch: Batch) -> dict[str, tuple[torch.Tensor, list[ChannelCall]]]:
        """Each layer's output, with the calls before it that set a number of channels."""
        calls: list[ChannelCall] = []
        seen: dict[str, tuple[torch.Tensor, list[ChannelCall]]] = {}
        counts = Counter[nn.Module]()

        def note(channels: tuple[int, int], module: nn.Module, *_: Any) -> None:
            counts[module] += 1
            calls.append(ChannelCall(module, counts[module], *channels))

        with ExitStack() as hooks, torch.no_grad():
            for module in self.model.modules():
                if channels := channels_of(module):
                    hooks.enter_context(
                        module.register_forward_hook(partial(note, channels), prepend=True)
                    )
            self.visit(batch, lambda name, out: seen.update({name: (plain(out).clone(), [*calls])}))
        return seen

    def bytes_per_example(self, inputs: Selection) -> float:
        batch = inputs.batch([0, 0]).placed(self.model)
        shapes = tuple(tensor.shape for tensor in batch.tensors())
        return self.network.tried(("bytes", shapes), partial(bytes_per_example, self.model, batch))

    def fit_batches(self, inputs: Selection) -> None:
        try:
            size = self.bytes_per_example(inputs)
        except RuntimeError as error:
            if is_out_of_memory(error):
                raise
            return  # it may take only one size of batch, and any other fault recurs
        fitting = 2 ** int(math.log2(max(1, self.network.room / size)))
        self.batch_size = min(self.batch_size, fitting)

    def hook(self, layer: str, _module: nn.Module, inputs: Any, output: Any) -> Any:
        if CONTINUING.get() or self._visit is _ignore:
            return None
        address = self.addresses[layer]
        self._calls[layer] += 1
        if self._calls[layer] != (address.call or 1):
            return None
        if address.part == GIVEN:  # which is read, and cannot be changed
            self._visit(layer, inputs[0])
            return None
        stem = layer.removesuffix(f":{address.part}")
        path = choose(output, address.part, f"Layer {stem!r}", f"{stem}:")
        tensor = tensors_in(output)[path]
        if not isinstance(tensor, PackedSequence):
            changed = self._visit(layer, tensor)
            return None if changed is None else replaced(output, path, changed)
        padded, lengths = pad_packed_sequence(tensor, batch_first=True)
        self.real[layer] = torch.arange(padded.shape[1]) < lengths[:, None]
        if (changed := self._visit(layer, padded)) is None:
            return None
        # In the order of the original, whose indices the next layer will use.
        order = (
            torch.arange(len(padded)) if tensor.sorted_indices is None else tensor.sorted_indices
        )
        data = pack_padded_sequence(changed[order], lengths[order.cpu()], batch_first=True).data
        return replaced(output, path, tensor._replace(data=data))


@contextmanager
def tapped(network: Network, layers: Sequence[str], inputs: Selection) -> Iterator[Tap]:
    """Hook ``layers`` and switch to evaluation mode, for the length of the block."""
    with borrowed(network.module) as model, ExitStack() as hooks:
        tap = Tap(network, model, list(dict.fromkeys(layers)))
        if network.room < math.inf:
            tap.fit_batches(inputs)
        for layer, address in tap.addresses.items():
            if isinstance(address.module, torch.jit.ScriptModule):
                raise InputError(f"Layer {layer!r} is TorchScript. Name the module around it.")
            hooks.enter_context(address.module.register_forward_hook(partial(tap.hook, layer)))
        if tap.addresses:
            tap.find_layouts(inputs)
        yield tap


def halves_batches(
    function: Callable[Concatenate[Network, P], T],
) -> Callable[Concatenate[Network, P], T]:
    """Restart ``function`` with smaller batches whenever the device runs out of memory."""

    @wraps(function)
    def shrinking(network: Network, /, *args: P.args, **kwargs: P.kwargs) -> T:
        def work(size: int) -> T:
            return function(replace(network, batch_size=size), *args, **kwargs)

        return with_smaller_batches(work, network.batch_size)[0]

    return shrinking


def bytes_per_example(model: nn.Module, batch: Batch) -> float:
    """What a pass with gradients holds: every module's output, and half as much again."""
    sizes = [tensor.nbytes for tensor in batch.tensors()]

    def note(_module: nn.Module, _inputs: Any, output: Any) -> None:
        sizes.extend(t.nbytes for t in tensors_in(output).values() if torch.is_tensor(t))

    with ExitStack() as hooks, torch.no_grad():
        for module in model.modules():
            if not (module._modules or isinstance(module, torch.jit.ScriptModule)):
                hooks.enter_context(module.register_forward_hook(note))
        batch.run(model)
    return 1.5 * sum(sizes) / batch.size


def head_input(head: str) -> str:
    return f"{head}:{GIVEN}"


def batch_axis(two: Sequence[int], three: Sequence[int]) -> int | None:
    """From a tensor's shapes for two examples and for three."""
    pairs = list(zip(two, three, strict=False))
    grown = [axis for axis, (before, after) in enumerate(pairs) if before != after]
    return grown[0] if len(grown) == 1 and pairs[grown[0]] == (2, 3) else None


def _ignore(layer: str, output: torch.Tensor) -> None:
    return None


def _check_calls(address: Address, calls: int) -> None:
    name = address.name
    if calls == 0:
        raise InputError(
            f"Layer {name!r} ran 0 times in a forward pass. Name one that runs in evaluation mode: "
            "'carscope layers' or carscope.layers lists them."
        )
    if calls < (address.call or 1) or (calls > 1 and address.call is None):
        raise InputError(
            f"Layer {name!r} ran {calls} times in one forward pass. Say which call you mean, from "
            f"'{name}#1' to '{name}#{calls}', or name the block that contains it."
        )


def _no_batch_axis(layer: str, shape: Sequence[int], examples: int) -> CarscopeError:
    return InputError(
        f"Layer {layer!r} gave shape {tuple(shape)} for {examples} examples. Name a layer that "
        "keeps one dimension for the batch, such as the block that contains this one."
    )

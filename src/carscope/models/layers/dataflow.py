"""Proving that everything the output depends on goes through a layer, by following the data."""

from collections.abc import Sequence
from itertools import chain
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from carscope.examples.selection import Selection
from carscope.models.layers.tap import Network, tapped
from carscope.pytorch.batch import is_among
from carscope.pytorch.nested import tensors_in

# These return no tensor, and say nothing of its values.
DESCRIBING = frozenset(
    {
        "__get__",
        "__len__",
        "dim",
        "is_contiguous",
        "is_floating_point",
        "numel",
        "size",
        "stride",
        "untyped_storage",
    }
)


def never_bypassed(network: Network, inputs: Selection, layers: Sequence[str]) -> set[str]:
    """The layers that no path from the inputs to the output goes round. In any doubt, none."""
    with tapped(network, layers, inputs) as tap, torch.no_grad():
        batch, flow = inputs.batch([0, 0]).placed(tap.model), _Flow(frozenset(layers))
        if batch.joined:
            return set()
        side = batch.side_inputs(tap.model)
        for tensor in chain(tap.model.parameters(), tap.model.buffers(), side):
            flow.set(tensor, frozenset())
        for tensor in batch.tensors():
            if not is_among(tensor, side):
                flow.set(tensor, flow.layers)

        def passed(layer: str, output: torch.Tensor) -> torch.Tensor:
            flow.set(copy := output.clone(), flow.bypassed(output) - {layer})
            return copy

        with flow:
            logits = tap.visit(batch, passed)
        return set(flow.layers - flow.bypassed(logits) - flow.escaped)


class _Flow(TorchFunctionMode):
    """Marks the memory of each tensor with the layers that its contents may have gone round."""

    def __init__(self, layers: frozenset[str]) -> None:
        super().__init__()
        self.layers = layers
        self.escaped = frozenset[str]()  # as a number or an array, which cannot be followed
        # Each tensor is kept, so that no other is given its address.
        self._marks: dict[Any, tuple[frozenset[str], torch.Tensor]] = {}

    def bypassed(self, tensor: torch.Tensor) -> frozenset[str]:
        """A tensor that was not seen being made may hold anything."""
        return self._marks.get(_memory(tensor), (self.layers,))[0]

    def set(self, tensor: torch.Tensor, bypassed: frozenset[str]) -> None:
        if (memory := _memory(tensor)) is not None:
            self._marks[memory] = bypassed, tensor

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        name, given = getattr(func, "__name__", ""), _tensors((args, kwargs))
        bypassed = frozenset[str]().union(*map(self.bypassed, given))
        written = given[:1] if name == "__setitem__" else _tensors(result)
        if not written and name not in DESCRIBING:
            self.escaped |= bypassed
        for tensor in written:  # a view shares its memory, and so its mark
            self.set(tensor, bypassed)
        return result


def _tensors(value: Any) -> list[torch.Tensor]:
    tensors = tensors_in(value).values()
    return [tensor if torch.is_tensor(tensor) else tensor.data for tensor in tensors]


def _memory(tensor: torch.Tensor) -> tuple[torch.device, int] | None:
    if tensor.layout != torch.strided or type(tensor) not in (torch.Tensor, torch.nn.Parameter):
        return None
    return tensor.device, tensor.untyped_storage().data_ptr()

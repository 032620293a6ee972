"""Running the layers before those that are trained only once for each batch."""

from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from typing import Any
from unittest.mock import patch

import torch
from torch import nn

from carscope.outputs.head import Head
from carscope.pytorch.batch import Batch
from carscope.pytorch.nested import map_tensors, tensors_in
from carscope.pytorch.out_of_memory import is_out_of_memory


@dataclass(frozen=True, eq=False)
class Recording:
    """A batch, and then each frozen module's output. Of what nothing reads, only the shape."""

    values: list[Any]
    devices: list[dict[Any, torch.device]]

    @property
    def size(self) -> int:
        tensors = [t for value in self.values for t in tensors_in(value).values() if not t.is_meta]
        return sum(tensor.nbytes for tensor in tensors)


class FrozenFront:
    """Stands in for the modules that finish before any weight that needs a gradient is used.

    A trial finds which of their outputs the rest of the model reads, by making each NaN in turn.
    If even all of them do not give the model's output again, no module is stood in for.
    """

    def __init__(self, model: nn.Module, head: Head, trial: Batch) -> None:
        self._model, self._head = model, head
        self.modules, self._unread = _front(model, head, trial), set[int]()
        with torch.no_grad():
            wanted, whole = head.run(model, trial), self.record(trial)
            if not self._gives(wanted, trial, whole):
                self.modules = []
                return
            for place in range(len(whole.values)):
                self._unread.add(place)
                if not self._gives(wanted, trial, self._thinned(whole.values)):
                    self._unread.remove(place)

    @torch.no_grad()
    def record(self, batch: Batch) -> Recording:
        values: list[Any] = [(batch.args, dict(batch.kwargs))]

        def keep(_module: nn.Module, _inputs: Any, output: Any) -> None:
            values.append(map_tensors(output, torch.clone))

        with ExitStack() as hooks:
            for module in self.modules:
                hooks.enter_context(module.register_forward_hook(keep))
            self._head.run(self._model, batch)
        return self._thinned(values)

    def logits(self, like: Batch, recording: Recording) -> torch.Tensor:
        """Run the model on a recording. ``like`` is its batch, which need not hold its tensors."""
        values = map(_restored, recording.values, recording.devices)
        args, kwargs = next(values)
        with ExitStack() as stack:
            for module in self.modules:
                stack.enter_context(patch.object(module, "forward", lambda *_, **__: next(values)))
            return self._head.run(self._model, replace(like, args=args, kwargs=kwargs))

    def _thinned(self, values: list[Any]) -> Recording:
        def kept(unread: bool, tensor: torch.Tensor) -> torch.Tensor:
            return tensor.to("meta" if unread and tensor.is_floating_point() else "cpu")

        return Recording(
            [map_tensors(v, partial(kept, n in self._unread)) for n, v in enumerate(values)],
            [{path: t.device for path, t in tensors_in(value).items()} for value in values],
        )

    def _gives(self, wanted: torch.Tensor, trial: Batch, recording: Recording) -> bool:
        try:
            return torch.allclose(self.logits(trial, recording), wanted, atol=1e-5)
        except Exception as error:
            if is_out_of_memory(error):
                raise
            return False


def _restored(value: Any, devices: dict[Any, torch.device]) -> Any:
    places = iter(devices.values())

    def restored(tensor: torch.Tensor) -> torch.Tensor:
        if tensor.is_meta:
            return torch.full_like(tensor, torch.nan, device=next(places))
        return tensor.to(next(places), copy=True)  # the model may work on it in place

    return map_tensors(value, restored)


def _front(model: nn.Module, head: Head, trial: Batch) -> list[nn.Module]:
    """The outermost modules whose every call ends before the first that trains begins."""
    early, late, reached = set[nn.Module](), set[nn.Module](), False

    def begins(module: nn.Module, _inputs: Any) -> None:
        nonlocal reached
        reached |= any(weights.requires_grad for weights in module.parameters(recurse=False))

    def ends(module: nn.Module, _inputs: Any, _output: Any) -> None:
        trains = any(weights.requires_grad for weights in module.parameters())
        (late if reached or trains else early).add(module)

    with ExitStack() as hooks, torch.no_grad():
        for module in model.modules():
            hooks.enter_context(module.register_forward_pre_hook(begins))
            hooks.enter_context(module.register_forward_hook(ends))
        head.run(model, trial)
    frozen = early - late
    inner = {part for module in frozen for part in module.modules() if part is not module}
    return [module for module in model.modules() if module in frozen - inner]

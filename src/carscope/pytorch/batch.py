"""The arguments of one call of a PyTorch module, and making that call."""

import hashlib
import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import chain, product
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd
import torch
from torch import nn

from carscope.pytorch.modules import is_causal
from carscope.pytorch.nested import map_tensors, tensors_in
from carscope.pytorch.out_of_memory import is_out_of_memory
from carscope.pytorch.precision import float_types
from carscope.util.file_reads import model_at_work

LENGTHS = ("lengths", "length", "lens", "seq_lens", "seq_lengths", "text_lengths", "input_lengths")

LARGE_EXAMPLE = 10_000  # values

_PLACEMENTS: WeakKeyDictionary[nn.Module, dict[Any, Any]] = WeakKeyDictionary()


@dataclass(frozen=True)
class Batch:
    """The arguments of one call. Here, every tensor has its examples in the first dimension."""

    args: tuple[Any, ...]
    kwargs: Mapping[str, Any]
    size: int
    sequence_first: bool = False  # the model takes (time, examples, ...)
    labels: Any = None
    joined: bool = False  # as graphs are: its tensors have no dimension for the examples
    focus: torch.Tensor | None = None  # which position is a named token
    channels_last: bool = False  # how its images are laid out in memory for the model

    def map(self, function: Callable[[torch.Tensor], Any]) -> "Batch":
        args, kwargs = map_tensors((self.args, dict(self.kwargs)), function)
        return replace(self, args=args, kwargs=kwargs)

    def tensors(self) -> list[torch.Tensor]:
        return list(tensors_in((self.args, self.kwargs)).values())

    def take(self, index: torch.Tensor) -> "Batch":
        taken = self.map(lambda tensor: tensor[index.to(tensor.device)] if tensor.ndim else tensor)
        focus = None if self.focus is None else self.focus[index.cpu()]
        return replace(taken, size=len(index), focus=focus)

    def digest(self) -> str:
        digest = hashlib.sha256(b"" if self.focus is None else tensor_bytes(self.focus))
        for path, tensor in tensors_in((self.args, self.kwargs)).items():
            digest.update(f"{path}{tensor.shape}{tensor.dtype}".encode())
            digest.update(tensor_bytes(tensor))
        return digest.hexdigest()

    def named(self, model: nn.Module) -> dict[str, torch.Tensor]:
        """Each tensor under the name that the model's ``forward`` gives it."""
        names = chain(positional(model), map(str, range(len(self.args))))
        arguments = dict(zip(names, self.args, strict=False)) | dict(self.kwargs)
        return {str(path[-1]): tensor for path, tensor in tensors_in(arguments).items()}

    def side_inputs(self, model: nn.Module) -> list[torch.Tensor]:
        """Masks and lengths, which say where the examples are and not what they hold."""
        return [t for name, t in self.named(model).items() if "mask" in name or name in LENGTHS]

    def main_input(self, model: nn.Module) -> torch.Tensor:
        side = self.side_inputs(model)
        return next(tensor for tensor in self.tensors() if not is_among(tensor, side))

    def placed(self, model: nn.Module) -> "Batch":
        """On the model's device and in its precision. Where either is in doubt, a pass decides."""
        device, types = device_of(model), float_types(model)
        places = [device]
        # pack_padded_sequence takes its lengths on the CPU, and a mask needs them on the device.
        if device and device.type != "cpu" and self.named(model).keys() & LENGTHS:
            places.append(torch.device("cpu"))
        given = tuple(t.dtype for t in self.tensors() if t.is_floating_point())
        # None leaves each input in its own precision.
        casts: list[torch.dtype | None] = [*types[:1], None, *types[1:]]
        casts = casts if types[1:] and given else casts[:1]

        def place(
            batch: Batch, cast: torch.dtype | None, for_lengths: torch.device | None
        ) -> Batch:
            its_lengths = [tensor for name, tensor in batch.named(model).items() if name in LENGTHS]
            return batch.map(
                lambda t: t.detach().to(
                    for_lengths if is_among(t, its_lengths) else device,
                    cast if t.is_floating_point() else None,
                )
            )

        options, known = list(product(casts, places)), _PLACEMENTS.setdefault(model, {})
        if options[1:] and (key := (given, *options)) not in known:
            few = self if self.joined else self.take(torch.arange(min(self.size, 2)))
            known[key] = next((o for o in options if _runs(model, place(few, *o))), options[0])
        placed = place(self, *(known[key] if options[1:] else options[0]))
        if not placed._has_large_images():
            return placed
        layout = "channels last", *map(type, model.modules())  # its owner may change it
        if layout not in known and not any(module.training for module in model.modules()):
            known[layout] = _same_with_channels_last(model, placed)
        return replace(placed, channels_last=known.get(layout, False))

    def _has_large_images(self) -> bool:
        return not (self.joined or self.sequence_first) and any(
            tensor.ndim == 4 and tensor.is_cpu and tensor.shape[1:].numel() > LARGE_EXAMPLE
            for tensor in self.tensors()
        )

    @model_at_work()
    def run(self, model: nn.Module) -> Any:
        side = self.side_inputs(model) if self.sequence_first else []

        def prepared(tensor: torch.Tensor) -> torch.Tensor:
            if self.sequence_first and tensor.ndim > 1 and not is_among(tensor, side):
                return tensor.transpose(0, 1).clone(memory_format=torch.contiguous_format)
            if self.channels_last and tensor.ndim == 4:
                return tensor.clone(memory_format=torch.channels_last)
            return tensor.clone()  # a model may work in place on what belongs to the caller

        batch = self.map(prepared)
        if (positions := _left_padded_positions(model, batch)) is not None:
            batch = replace(batch, kwargs={**batch.kwargs, "position_ids": positions})
        if _takes_one_bundle(model, batch):
            return model(batch.kwargs or batch.args)
        return model(*batch.args, **batch.kwargs)


def as_batch(value: Any, size: int) -> Batch:
    """What a preprocessing or collating function returned, as the arguments of a call."""
    if isinstance(value, Batch):
        return value
    if isinstance(value, Mapping):
        return Batch((), {name: _as_tensor(member) for name, member in value.items()}, size)
    members = value if isinstance(value, tuple | list) else [value]
    return Batch(tuple(map(_as_tensor, members)), {}, size)


def _as_tensor(value: Any) -> Any:
    if isinstance(value, pd.DataFrame):
        value = value.to_numpy(np.float64)
    if isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
        return torch.from_numpy(value.astype(value.dtype.newbyteorder("=")))
    return value


def device_of(model: nn.Module) -> torch.device | None:
    """Where its first weights are. Those that were offloaded are nowhere."""
    held = chain(model.parameters(), model.buffers())
    return next((tensor.device for tensor in held if tensor.device.type != "meta"), None)


def _runs(model: nn.Module, batch: Batch) -> bool:
    try:
        with torch.no_grad():
            batch.run(model)
    except (RuntimeError, ValueError) as error:
        if is_out_of_memory(error):
            raise
        return False
    return True


def _same_with_channels_last(model: nn.Module, batch: Batch) -> bool:
    """On a CPU, convolutions are much faster in that layout, but a model may assume the other."""
    if not any(isinstance(module, nn.Conv2d) for module in model.modules()):
        return False
    few = batch.take(torch.arange(min(batch.size, 2)))
    try:
        with torch.no_grad():
            usual, last = (
                tensors_in(replace(few, channels_last=is_last).run(model))
                for is_last in (False, True)
            )
        torch.testing.assert_close(last, usual, rtol=1e-4, atol=1e-4)
    except Exception as error:  # a fault that is not the layout's recurs in the usual one
        if is_out_of_memory(error):
            raise
        return False
    return bool(usual)


def _left_padded_positions(model: nn.Module, batch: Batch) -> torch.Tensor | None:
    """A decoder counts positions from the batch's edge, unless told where each text starts."""
    named = batch.named(model)
    mask, takes = named.get("attention_mask"), "position_ids" in positional(model)
    if not takes or mask is None or mask.ndim != 2 or "position_ids" in named or mask[:, 0].all():
        return None
    return (mask.long().cumsum(dim=1) - 1).clamp(min=0) if is_causal(model) else None


def tensor_bytes(tensor: torch.Tensor) -> bytes:
    plain = tensor.detach().cpu()
    plain = plain.dequantize() if plain.is_quantized else plain.to_dense()
    flat = torch.empty(plain.numel(), dtype=plain.dtype).copy_(plain.reshape(-1))
    return flat.view(torch.uint8).numpy().tobytes()


def is_among(tensor: torch.Tensor, others: Sequence[torch.Tensor]) -> bool:
    return any(tensor is other for other in others)


def positional(model: nn.Module) -> dict[str, bool]:
    """The arguments of ``forward`` that can go by position, and whether each is required."""
    return {
        name: parameter.default is parameter.empty
        for name, parameter in _parameters(getattr(type(model), "forward", None)).items()
        if parameter.kind in (parameter.POSITIONAL_ONLY, parameter.POSITIONAL_OR_KEYWORD)
    }


@cache
def _parameters(forward: Any) -> dict[str, inspect.Parameter]:
    try:
        return dict(list(inspect.signature(forward).parameters.items())[1:])
    except (TypeError, ValueError):
        return {}


def _takes_one_bundle(model: nn.Module, batch: Batch) -> bool:
    """Whether the model is written as ``forward(self, batch)``, and unpacks that itself."""
    parameters = _parameters(getattr(type(model), "forward", None))
    if len(parameters) != 1 or len(positional(model)) != 1:
        return False
    return len(batch.args) > 1 or bool(batch.kwargs.keys() - parameters.keys())

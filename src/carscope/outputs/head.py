"""Getting logits from whatever a model returns."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from carscope.errors import InputError
from carscope.outputs.kinds import CLASSIFICATION, MULTILABEL, OutputKind
from carscope.pytorch.batch import Batch
from carscope.pytorch.nested import choose, spelled, tensors_in
from carscope.pytorch.precision import plain

SQUASHES = {
    getattr(owner, name): name
    for owner in (torch, torch.Tensor, functional)
    for name in ("sigmoid", "softmax", "log_softmax")
} | {torch.special.expit: "sigmoid"}
RULED_OUT = -1e4  # a logit whose probability is zero in any precision
SCORE_REMEDY = (
    "Pass score, a function from a batch's output to one row an example, such as one of "
    "carscope.scores"
)


class Readout(ABC):
    """Gets one row an example from a model that gives something else. Its repr is in cache keys."""

    @abstractmethod
    def __call__(self, model: nn.Module, batch: Batch) -> torch.Tensor: ...


@dataclass(frozen=True)
class Head:
    kind: OutputKind = CLASSIFICATION
    returns: str = "logits"  # "probabilities", or "squashed" by a function that can be watched
    output: str = ""  # which of several outputs
    readout: Readout | None = None

    def watching(self) -> AbstractContextManager["LastSquash | None"]:
        """Enter this while the model runs, and pass what it gives to ``logits``."""
        return LastSquash() if self.returns == "squashed" else nullcontext()

    def logits(self, output: Any, size: int, watcher: "LastSquash | None") -> torch.Tensor:
        """Read logits (examples, classes), or a regression's values. One logit z becomes (0, z)."""
        values = self.values(output, size)
        if watcher is not None:
            # Read before the squashing, which rounds a confident model's gradients to zero.
            if (squash := watcher.behind(values)) is None:
                raise InputError("The model squashes only some outputs. Have it return logits.")
            values = squash[1]
        if self.returns == "probabilities":
            if ((values - 0.5).abs() > 0.51).any():
                raise InputError(
                    "Some of the model's outputs are not from 0 to 1, so they are not "
                    "probabilities. Set returns to logits, or task to regression."
                )
            exclusive = self.kind.exclusive and values.shape[1] > 1
            values = values.clamp(min=1e-37).log() if exclusive else values.logit(eps=1e-7)
        if self.kind.has_classes:  # a class that is ruled out has a logit of minus infinity
            ruled_out = values.isneginf()
            if self.kind.exclusive and values.shape[1] > 1:
                ruled_out &= ~ruled_out.all(dim=1, keepdim=True)
            values = values.masked_fill(ruled_out, RULED_OUT)
        if self.kind.exclusive and values.shape[1] == 1:
            return torch.cat([torch.zeros_like(values), values], dim=1)
        return values

    def call(self, model: nn.Module, batch: Batch) -> Any:
        return self.readout(model, batch) if self.readout else batch.run(model)

    def run(self, model: nn.Module, batch: Batch) -> torch.Tensor:
        with self.watching() as watcher:
            output = self.call(model, batch)
        return self.logits(output, batch.size, watcher)

    def watch(self, call: Callable[[], Any], size: int) -> tuple[torch.Tensor, str | None]:
        """Return the rows that ``call`` gives, and any sigmoid or softmax that they end in."""
        with LastSquash() as watcher:
            output = call()
        squash = watcher.behind(values := self.values(output, size))
        return values, squash[0] if squash else None

    def values(self, output: Any, examples: int) -> torch.Tensor:
        """Find the tensor of predictions in ``output``, as one row an example."""
        tensors = tensors_in(output)
        address = self.output
        if not address and len(tensors) > 1:
            if ("logits",) not in tensors:
                options = ", ".join(repr(spelled(path)) for path in list(tensors)[:12])
                raise InputError(
                    f"The model returns several tensors. Say which holds its predictions, with "
                    f"the setting output: one of {options}. If none is one row an example: "
                    f"{SCORE_REMEDY.lower()}."
                )
            address = "logits"
        values = plain(tensors[choose(output, address, "The model", "")])
        if values.ndim < 2 and examples == 1:  # the model ends in squeeze()
            values = values.reshape(1, -1)
        if values.ndim == 3 and values.shape[:2] == (1, examples):
            values = values[0]
        wide = [size for size in values.shape[1:] if size > 1]
        miscounted = values.shape[:1] != (examples,)
        if not values.is_floating_point() or miscounted or len(wide) > 1:
            if not miscounted:
                remedy = SCORE_REMEDY
            elif values.shape[1:2] == (examples,):
                remedy = "If it takes time first, set sequence_first"
            else:
                remedy = f"{SCORE_REMEDY}. Or, if it takes time first, set sequence_first"
            raise InputError(
                f"The model returns {values.dtype} of shape {tuple(values.shape)} for {examples} "
                f"examples, and not one row of scores for each. {remedy}."
            )
        return values.reshape(examples, -1).to(torch.promote_types(values.dtype, torch.float32))


class NoHead(Head):
    """For a pass whose output is not wanted, and may be anything."""

    def logits(self, output: Any, size: int, watcher: "LastSquash | None") -> torch.Tensor:
        return torch.empty(size, 0)


def recognise(values: torch.Tensor, squash: str | None, kind: OutputKind, returns: str) -> str:
    """What a model with these outputs returns, where ``returns`` is the user's word or "auto"."""
    if not kind.has_classes:
        return "logits"
    several = values.shape[1] > 1
    if squash and several and (squash == "sigmoid") == kind.exclusive:
        fitting = MULTILABEL if squash == "sigmoid" else CLASSIFICATION
        raise InputError(
            f"The model ends in {squash}, which is no {kind.name}. Set task to {fitting.name}."
        )
    if squash:
        return "squashed"
    in_range = bool(((values >= 0) & (values <= 1)).all())
    if returns == "probabilities" and not in_range:
        raise InputError("The model's outputs are not all from 0 to 1. Set returns to logits.")
    if returns != "auto":
        return returns
    if in_range and several and kind.exclusive:
        sums = values.sum(dim=1)
        return "probabilities" if torch.allclose(sums, sums**0, atol=0.01) else "logits"
    if in_range:
        raise InputError(
            "The model's outputs are all from 0 to 1, with no sigmoid before them. Say what they "
            "are: set returns to logits or probabilities, or task to regression."
        )
    return "logits"


class LastSquash(TorchFunctionMode):
    """Notes the last sigmoid or softmax that is called, with its argument and result."""

    last: tuple[str, torch.Tensor, torch.Tensor] | None = None

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if func in SQUASHES:
            self.last = SQUASHES[func], args[0] if args else kwargs["input"], result
        return result

    def behind(self, values: torch.Tensor) -> tuple[str, torch.Tensor] | None:
        """Return its name and argument, if ``values`` are its result."""
        if self.last is None or self.last[2].numel() != values.numel():
            return None
        before, after = (plain(t).reshape(values.shape).to(values.dtype) for t in self.last[1:])
        is_result = torch.allclose(after, values, rtol=0, atol=1e-4, equal_nan=True)
        return (self.last[0], before) if is_result else None

"""Getting logits from whatever a model returns."""

from abc import ABC, abstractmethod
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

    def run(self, model: nn.Module, batch: Batch) -> torch.Tensor:
        """Logits (examples, classes), or a regression's values. One logit z becomes (0, z)."""
        if self.returns == "squashed":
            # Read before the squashing, which rounds a confident model's gradients to zero.
            values, squash = self.watch(model, batch)
            if squash is None:
                raise InputError("The model squashes only some outputs. Have it return logits.")
            values = squash[1]
        else:
            values = self._select(self._call(model, batch), batch.size)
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

    def watch(
        self, model: nn.Module, batch: Batch
    ) -> tuple[torch.Tensor, tuple[str, torch.Tensor] | None]:
        """The output, and the name and argument of the sigmoid or softmax that it came from."""
        with _LastSquash() as watcher:
            output = self._call(model, batch)
        values = self._select(output, batch.size)
        if watcher.last is not None:
            name, before, after = watcher.last[0], *map(plain, watcher.last[1:])
            if after.numel() == values.numel():
                after = after.reshape(values.shape).to(values.dtype)
                if torch.allclose(after, values, rtol=0, atol=1e-4, equal_nan=True):
                    return values, (name, before.reshape(values.shape).to(values.dtype))
        return values, None

    def _call(self, model: nn.Module, batch: Batch) -> Any:
        return self.readout(model, batch) if self.readout else batch.run(model)

    def _select(self, output: Any, examples: int) -> torch.Tensor:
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
        if values.ndim == 0 and examples == 1:  # the model ends in squeeze()
            values = values[None]
        if values.ndim == 1 and examples == 1:
            values = values[None]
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


class _LastSquash(TorchFunctionMode):
    last: tuple[str, torch.Tensor, torch.Tensor] | None = None

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if func in SQUASHES:
            self.last = SQUASHES[func], args[0] if args else kwargs["input"], result
        return result

"""Structured outputs: a function that turns a batch's output into one row an example."""

import copy
import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import nn

from carscope.adapters.content import content_digest
from carscope.errors import InputError, unknown, user_code
from carscope.model.head import Readout
from carscope.model.inputs import Batch
from carscope.util.spelling import folded


class ReadyScore(ABC):
    """A score with one column for each of some of the model's classes."""

    is_probability = False  # and otherwise a quantity
    reads_tokens = False
    known_classes = 0  # how many the model names
    added_tokens: Sequence[int] = ()  # the ids of those that its tokenizer puts round a text

    def __init__(self, classes: Sequence[str | int]) -> None:
        if not classes:
            raise InputError('Name the classes to score, as in carscope.scores.tokens("PER").')
        self.classes = [*map(str, classes)]

    def members(self, name: str, known: Mapping[int, str]) -> list[int]:
        """The model's outputs that make up a class."""
        found = [
            index for index, label in known.items() if folded(self.named(label)) == folded(name)
        ]
        if found or name.isdecimal():
            return found or [int(name)]
        if not known:
            raise InputError(f"The model does not name its classes. Give {name!r} by its number.")
        raise unknown(
            "class", name, dict.fromkeys(map(self.named, known.values())), where=" in score"
        )

    def named(self, label: str) -> str:
        return label

    @abstractmethod
    def column(
        self, output: Any, inputs: Mapping[str, torch.Tensor], members: list[int]
    ) -> torch.Tensor: ...


class Scored(Readout):
    def __init__(
        self, score: Callable[..., Any] | ReadyScore, model: nn.Module, added_tokens: Sequence[int]
    ) -> None:
        if not (callable(score) or isinstance(score, ReadyScore)):
            raise InputError(f"score must be a function of a batch's output, not {score!r:.60}.")
        self._score, self._members = score, []
        if isinstance(score, ReadyScore):
            known = getattr(getattr(model, "config", None), "id2label", None) or {}
            self._score = copy.copy(score)
            self._score.known_classes, self._score.added_tokens = len(known), added_tokens
            self._members = [score.members(name, known) for name in score.classes]

    def __call__(self, model: nn.Module, batch: Batch) -> torch.Tensor:
        output, inputs, score = batch.run(model), batch.named(model), self._score
        with user_code("The score", "Have it map a batch's output to one row an example"):
            if isinstance(score, ReadyScore):
                return torch.stack(
                    [score.column(output, inputs, own) for own in self._members], dim=1
                )
            rows = score(output, inputs) if _takes_inputs(score) else score(output)
            if isinstance(rows, list | tuple) and all(map(torch.is_tensor, rows)):
                rows = torch.stack(list(rows))
            values = torch.as_tensor(rows)
        if values.shape[:1] != (batch.size,) or values.ndim > 2:
            raise InputError(
                f"score returns shape {tuple(values.shape)} for {batch.size} examples. Have it "
                "return a number, or a row of numbers, for each."
            )
        return values if values.is_floating_point() else values.float()

    def __repr__(self) -> str:
        return content_digest([self._score, self._members])


def _takes_inputs(score: Callable[..., Any]) -> bool:
    return not inspect.isbuiltin(score) and [*inspect.signature(score).parameters][1:2] == [
        "inputs"
    ]

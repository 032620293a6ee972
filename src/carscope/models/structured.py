"""Structured outputs: a function that turns a batch's output into one row an example."""

import copy
import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import nn

from carscope.errors import InputError, unknown, user_code
from carscope.models.identity import content_digest
from carscope.outputs.head import Readout
from carscope.pytorch.batch import Batch
from carscope.pytorch.modules import is_causal
from carscope.util.spelling import folded

UNKNOWN_TOKENS = (
    "The score reads every token that is not masked. If the texts have special ones, such as "
    "[CLS], pass their tokenizer as preprocess."
)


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

    @property
    def reading(self) -> tuple[str, str]:
        """The task, and what the score returns."""
        return ("multilabel", "probabilities") if self.is_probability else ("regression", "logits")

    def members(self, name: str, known: Mapping[int, str]) -> list[int]:
        """The model's outputs that make up a class."""
        indices = [
            index for index, label in known.items() if folded(self.named(label)) == folded(name)
        ]
        if indices or name.isdecimal():
            return indices or [int(name)]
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
        self,
        score: Callable[..., Any] | ReadyScore,
        model: nn.Module,
        added_tokens: Sequence[int] | None,
    ) -> None:
        """``added_tokens`` is None if there is no tokenizer to say."""
        if not (callable(score) or isinstance(score, ReadyScore)):
            raise InputError(f"score must be a function of a batch's output, not {score!r:.60}.")
        self._score, self._members, self._model = score, [], model
        # Hugging Face's encoders are trained on framed texts, so the examples can show the frame.
        frames = hasattr(model, "config") and not is_causal(model)
        unknown_tokens = (
            isinstance(score, ReadyScore) and score.reads_tokens and added_tokens is None
        )
        self.seeks_added_tokens = unknown_tokens and frames
        self.remarks = [UNKNOWN_TOKENS] * (unknown_tokens and not frames)
        if isinstance(score, ReadyScore):
            known = getattr(getattr(model, "config", None), "id2label", None) or {}
            self._score = copy.copy(score)
            self._score.known_classes, self._score.added_tokens = len(known), added_tokens or ()
            self._members = [score.members(name, known) for name in score.classes]

    def find_added_tokens(self, batch: Batch) -> None:
        """They open or close every text, and are found nowhere else."""
        assert isinstance(self._score, ReadyScore)
        inputs = batch.named(self._model)
        ids = inputs.get("input_ids", batch.tensors()[0])
        mask = inputs.get("attention_mask", torch.ones_like(ids))
        texts = [row[real != 0].tolist() for row, real in zip(ids, mask, strict=True)]
        inner = {token for text in texts for token in text[1:-1]}
        ends = [{text[end] for text in texts} for end in (0, -1)]
        self._score.added_tokens = sorted({*(min(end) for end in ends if len(end) == 1)} - inner)

    def __call__(self, model: nn.Module, batch: Batch) -> torch.Tensor:
        output, inputs, score = batch.run(model), batch.named(model), self._score
        with user_code("The score", "Have it map a batch's output to one row an example"):
            if isinstance(score, ReadyScore):
                return torch.stack(
                    [score.column(output, inputs, members) for members in self._members], dim=1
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

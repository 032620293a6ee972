"""The scores for token classification, detection and segmentation."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch.nn.functional import pad
from torch.nn.utils.rnn import pad_sequence

from carscope.errors import InputError
from carscope.models.structured import ReadyScore


def tokens(*classes: str | int) -> ReadyScore:
    """For each class, the highest probability at any token of the text.

    "PER" covers B-PER and I-PER. Tokens that the tokenizer adds, such as [CLS], are left out.

    Examples
    --------
    >>> import carscope
    >>> carscope.scores.tokens("PER", "LOC").classes
    ['PER', 'LOC']
    """
    return _Tokens(classes)


def detections(*classes: str | int, count: bool = False) -> ReadyScore:
    """For each class, the confidence of its best box, or with ``count`` the sum over its boxes.

    Examples
    --------
    >>> import carscope
    >>> carscope.scores.detections("bird", count=True).is_probability
    False
    """
    return _Detections(classes, count)


def pixels(*classes: str | int) -> ReadyScore:
    """For each class, the share of the image that it covers: its mean probability over pixels.

    Examples
    --------
    >>> import carscope
    >>> carscope.scores.pixels("road", 2).classes
    ['road', '2']
    """
    return _Pixels(classes)


class _Tokens(ReadyScore):
    is_probability = reads_tokens = True

    def named(self, label: str) -> str:
        return re.sub("^[BIESLU]-", "", label)

    def column(
        self, output: Any, inputs: Mapping[str, torch.Tensor], members: list[int]
    ) -> torch.Tensor:
        chances = _logits(output, 3, "token").softmax(dim=2)[..., members].sum(dim=2)
        ids = inputs.get("input_ids", next(iter(inputs.values()))).to(chances.device)
        if self.added_tokens and ids.shape == chances.shape:  # where a tagger is never trained
            chances = chances * ~torch.isin(ids, ids.new_tensor(self.added_tokens))
        mask = inputs.get("attention_mask", inputs.get("mask"))
        return (chances if mask is None else chances * mask.to(chances.device)).amax(dim=1)


class _Detections(ReadyScore):
    def __init__(self, classes: Sequence[str | int], count: bool) -> None:
        super().__init__(classes)
        self.is_probability = not count

    def column(
        self, output: Any, inputs: Mapping[str, torch.Tensor], members: list[int]
    ) -> torch.Tensor:
        if isinstance(output, list):  # torchvision's boxes, of which an image may have none
            wanted = torch.tensor(members, device=output[0]["labels"].device)
            boxes = [image["scores"] * torch.isin(image["labels"], wanted) for image in output]
            chances = pad(pad_sequence(boxes, batch_first=True), (0, 1))
        else:
            # DETR has one more output, for no object. Its successors have a sigmoid for each class.
            logits = _logits(output, 3, "box")
            exclusive = logits.shape[2] != self.known_classes
            chances = logits.softmax(dim=2) if exclusive else logits.sigmoid()
            chances = chances[..., members].sum(dim=2)
        return chances.amax(dim=1) if self.is_probability else chances.sum(dim=1)


class _Pixels(ReadyScore):
    def column(
        self, output: Any, inputs: Mapping[str, torch.Tensor], members: list[int]
    ) -> torch.Tensor:
        logits = _logits(output, 4, "pixel")
        if logits.shape[1] == 1:  # one logit, for class 1
            logits = torch.cat([torch.zeros_like(logits), logits], dim=1)
        return logits.softmax(dim=1)[:, members].sum(dim=1).mean(dim=(1, 2))


def _logits(output: Any, axes: int, unit: str) -> torch.Tensor:
    named = isinstance(output, Mapping)
    logits = output.get("logits", output.get("out")) if named else output
    if not isinstance(logits, torch.Tensor) or logits.ndim != axes:
        raise InputError(f"The model does not give logits for each {unit}. Pass another score.")
    if ((logits >= 0) & (logits <= 1)).all() and logits.any():
        raise InputError(
            "The model gives probabilities, and this score takes logits. Write your own."
        )
    return logits.float()

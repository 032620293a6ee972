"""Training a classifier, with early stopping and exact resumption."""

import math
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import torch
from torch import nn
from torch.nn.functional import cross_entropy

from carscope.config.params import TrainParams
from carscope.errors import InputError
from carscope.paper.data import CaseData, Recipe, Split
from carscope.pytorch.devices import load_weights, place
from carscope.pytorch.out_of_memory import with_smaller_batches
from carscope.util import progress
from carscope.util.arrays import Array
from carscope.util.seeds import derive_seed

MIXED_PRECISION = {"cuda": torch.float16}
OPTIMIZERS: dict[str, Callable[..., torch.optim.Optimizer]] = {
    "adam": torch.optim.Adam,
    "sgd": partial(torch.optim.SGD, momentum=0.9),
}
# (model, inputs, labels) -> the mean loss
Objective: TypeAlias = Callable[[Any, torch.Tensor, torch.Tensor], torch.Tensor]


class Evaluation(NamedTuple):
    loss: float
    accuracy: float
    balanced_accuracy: float


@dataclass
class TrainingState:
    """All that the next epoch needs. Each epoch seeds itself, so no generator state is kept."""

    history: list[dict[str, float]] = field(default_factory=list)
    weights: dict[str, Array] = field(default_factory=dict)
    best_weights: dict[str, Array] = field(default_factory=dict)
    optimizer: dict[str, Array] = field(default_factory=dict)

    @property
    def best_epoch(self) -> int:
        best = min(self.history, key=lambda epoch: epoch["validation_loss"], default={"epoch": 0})
        return int(best["epoch"])


def train(
    build: Callable[[], nn.Module],
    examples: CaseData,
    params: TrainParams,
    *,
    seed: int,
    device: str,
    objective: Objective = lambda model, inputs, labels: cross_entropy(model(inputs), labels),
    resume: TrainingState | None = None,
    after_epoch: Callable[[TrainingState], None] = lambda state: None,
) -> TrainingState:
    """Minimise ``objective``, until the validation loss stops improving."""
    torch.manual_seed(derive_seed(seed, "initial weights"))
    model = place(build(), device)
    optimizer = OPTIMIZERS[params.optimizer](
        model.parameters(), lr=params.learning_rate, weight_decay=params.weight_decay
    )
    state, at_once = resume or TrainingState(), params.batch_size
    if state.history:
        load_weights(model, state.weights)
        _load_optimizer(optimizer, state.optimizer)
        progress.display().note(f"Resuming after epoch {len(state.history)}.")
    for epoch in range(len(state.history) + 1, params.epochs + 1):
        if len(state.history) - state.best_epoch >= params.patience:
            break
        progress.display().advance(epoch - 1, params.epochs, "epochs")
        torch.manual_seed(derive_seed(seed, "epoch", epoch))
        train_loss, at_once = _run_epoch(
            model, optimizer, objective, examples, params.batch_size, at_once, device
        )
        loss, accuracy, _ = evaluate(model, examples, Split.VALIDATION, device)
        if not math.isfinite(train_loss + loss):
            raise InputError(f"Training diverged in epoch {epoch}. Lower train.learning_rate.")
        state.history.append(
            {
                "epoch": epoch,
                "train_loss": train_loss,
                "validation_loss": loss,
                "validation_accuracy": accuracy,
            }
        )
        state.weights = {name: _array(value) for name, value in model.state_dict().items()}
        state.optimizer = _optimizer_arrays(optimizer)
        if state.best_epoch == epoch:
            state.best_weights = state.weights
        after_epoch(state)
    return state


def evaluate(model: nn.Module, examples: CaseData, split: Split, device: str) -> Evaluation:
    model.eval()
    rows = examples.rows(split)

    @torch.no_grad()
    def score(step: int) -> tuple[list[Array], list[Array]]:
        losses, predicted = [], []
        for start in range(0, len(rows), step):
            inputs, labels = _batch(examples, rows[start : start + step], device)
            logits = model(inputs)
            losses.append(_array(cross_entropy(logits, labels, reduction="none")))
            predicted.append(_array(logits.argmax(dim=1)))
        return losses, predicted

    losses, predicted = with_smaller_batches(score, 8 if _is_photographs(examples) else 500)[0]
    truth = examples.labels[rows]
    correct = np.concatenate(predicted) == truth
    # Weighted as resampling weights training, or stopping would favour the commonest class.
    real, resampled = (
        np.bincount(examples.labels[examples.rows(part)], minlength=len(examples.classes))
        for part in (Split.TRAIN, Split.RESAMPLED)
    )
    weights = (1 + resampled / np.maximum(real, 1))[truth]
    return Evaluation(
        float(np.average(np.concatenate(losses), weights=weights)),
        float(correct.mean()),
        float(np.mean([correct[truth == label].mean() for label in np.unique(truth)])),
    )


def after_layer(recipe: Recipe, layer: str, features: Array) -> Recipe:
    """Return a recipe that trains the rest of the network on that layer's outputs.

    Each example then goes through the frozen part once, and not once an epoch.
    """

    def build() -> nn.Module:
        model = recipe.build()
        assert isinstance(model, nn.Sequential)
        return model[[*dict(model.named_children())].index(layer) + 1 :]

    examples = replace(recipe.examples, values=features, full_scale=1)
    return replace(recipe, build=build, examples=examples)


def _run_epoch(
    model: nn.Module,
    optimizer: torch.optim.Optimizer,
    objective: Objective,
    examples: CaseData,
    batch_size: int,
    at_once: int,
    device: str,
) -> tuple[float, int]:
    """The mean loss, and how much of a batch fitted on the device ``at_once``."""
    model.train()
    rows = examples.rows(Split.TRAIN, Split.RESAMPLED)
    rows = rows[torch.randperm(len(rows)).numpy()]
    total = torch.zeros((), device=device)
    # Small networks gain nothing from it. A new scaler each epoch keeps resumption exact.
    mixed = device in MIXED_PRECISION and _is_photographs(examples)
    scaler = torch.amp.GradScaler(device if mixed else "cpu", enabled=mixed)

    def accumulate(inputs: torch.Tensor, labels: torch.Tensor, size: int) -> torch.Tensor:
        optimizer.zero_grad()
        summed = torch.zeros((), device=device)
        for part, wanted in zip(inputs.split(size), labels.split(size), strict=True):
            with torch.autocast(device, MIXED_PRECISION[device]) if mixed else nullcontext():
                loss = objective(model, part, wanted)
            scaler.scale(loss * (len(wanted) / len(labels))).backward()
            summed += loss.detach() * len(wanted)
        return summed

    for start in range(0, len(rows), batch_size):
        batch = _batch(examples, rows[start : start + batch_size], device, augmented=True)
        summed, at_once = with_smaller_batches(partial(accumulate, *batch), at_once)
        scaler.step(optimizer)
        scaler.update()
        total += summed
    return total.item() / len(rows), at_once


def _is_photographs(examples: CaseData) -> bool:
    return not isinstance(examples.values, np.ndarray)


def _batch(
    examples: CaseData, rows: Array, device: str, *, augmented: bool = False
) -> tuple[torch.Tensor, torch.Tensor]:
    inputs, labels = examples.inputs(rows, augmented=augmented), examples.labels[rows]
    return torch.from_numpy(inputs).to(device), torch.from_numpy(labels).to(device)


def _array(tensor: torch.Tensor) -> Array:
    return tensor.detach().cpu().numpy().copy(order="C")


def _optimizer_arrays(optimizer: torch.optim.Optimizer) -> dict[str, Array]:
    return {
        f"{index}.{name}": _array(value)
        for index, moments in optimizer.state_dict()["state"].items()
        for name, value in moments.items()
    }


def _load_optimizer(optimizer: torch.optim.Optimizer, arrays: dict[str, Array]) -> None:
    parameters = optimizer.param_groups[0]["params"]
    saved = optimizer.state_dict()
    for key, value in arrays.items():
        index, name = key.split(".")
        moment = torch.tensor(value)
        if moment.ndim:
            # In the parameter's own memory layout, or the update rounds differently.
            moment = torch.empty_like(parameters[int(index)]).copy_(moment)
        saved["state"].setdefault(int(index), {})[name] = moment
    optimizer.load_state_dict(saved)

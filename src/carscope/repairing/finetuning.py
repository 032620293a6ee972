"""Training a model's last layers, for a concept that its head cannot shed."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, Self

import numpy as np
import torch
from torch import nn
from torch.nn.functional import cross_entropy

from carscope.config.params import RepairParams, TrainParams
from carscope.data.examples import Examples, Split
from carscope.model.activations import read
from carscope.model.inputs import Inputs, device_of
from carscope.model.modules import borrowed
from carscope.model.tap import Network
from carscope.repairing.design import RepairDesign
from carscope.repairing.weights import with_weights
from carscope.training import loop
from carscope.util.arrays import Array
from carscope.util.seeds import derive_seed

VALIDATION_FOLD, FEWEST_LAYERS = 0, 4
PENALTY = 0.05  # on the squared difference between a pair's logits
RATE, AT_WEIGHTS = 5e-3, 1e4  # the learning rate falls with the root of any more weights


class LastLayers(nn.Module):
    """A model as the training loop takes it. Its input is a row, and then that of its pair.

    Only the weights to train are its own, so the model stays in evaluation mode.
    """

    def __init__(self, network: Network, inputs: Inputs, names: list[str]) -> None:
        super().__init__()
        self.network, self.inputs = network, inputs
        self.trained = nn.ParameterList(network.module.get_parameter(name) for name in names)

    def to(self, *args: Any, **kwargs: Any) -> Self:
        return self  # another memory layout could break the user's own code

    def forward(self, rows: torch.Tensor) -> torch.Tensor:
        model, head, places, parts = self.network.module, self.network.head, [], []
        assert head
        chosen = self.inputs.take(rows[:, 0].long().cpu().numpy())
        for own, batch in chosen.batches(self.network.batch_size):
            places.append(own)
            parts.append(head.run(model, batch.placed(model)))
        return torch.cat(parts)[np.argsort(np.concatenate(places))].to(rows.device)


def finetune(
    network: Network,
    design: RepairDesign,
    modules: list[str],
    params: RepairParams,
    seed: int,
    resume: loop.TrainingState | None,
    after_epoch: Callable[[loop.TrainingState], None],
) -> tuple[dict[str, Array], Array, loop.TrainingState]:
    """The new weights by name, their logits on the validation fold, and the training's record."""
    model = with_weights(network.module, {}).float().requires_grad_(False)
    count = max(FEWEST_LAYERS, len(modules) // 3) if params.layers == "auto" else params.layers
    last = [own for name in modules[-count:] for own in model.get_submodule(name).parameters(False)]
    names = [name for name, own in model.named_parameters() if any(own is other for other in last)]
    for own in last:
        own.requires_grad_()
    rate = RATE * min(1, np.sqrt(AT_WEIGHTS / sum(map(torch.numel, last))))
    training = TrainParams(
        epochs=params.epochs,
        patience=max(3, params.epochs // 4),
        batch_size=32,
        learning_rate=rate if params.learning_rate == "auto" else params.learning_rate,
        weight_decay=0,
    )
    network, inputs = replace(network, module=model), design.dataset.inputs
    with borrowed(model), torch.enable_grad():
        state = loop.train(
            lambda: LastLayers(network, inputs, names),
            _examples(design, seed),
            training,
            seed=seed,
            device=str(device_of(model)),
            objective=_objective,
            resume=resume,
            after_epoch=after_epoch,
        )
    changed = {name: state.best_weights[f"trained.{n}"] for n, name in enumerate(names)}
    tuned = replace(network, module=with_weights(model, changed))
    return changed, read(tuned, inputs.take(validation_rows(design)), [])[1], state


def validation_rows(design: RepairDesign) -> Array:
    return design.fitting[design.folds[design.fitting] == VALIDATION_FOLD]


def _examples(design: RepairDesign, seed: int) -> Examples:
    """Rows drawn by their balancing weights, as the loop counts every example alike."""
    random = np.random.default_rng(derive_seed(seed, "finetuning"))
    partners, checked = np.arange(len(design.classes)), validation_rows(design)
    pairs = [np.column_stack([own.present, own.absent]) for own in design.concepts if own.paired]
    for first, second in random.permutation(np.concatenate(pairs)) if pairs else ():
        partners[first], partners[second] = second, first
    parts = {Split.TRAIN: np.setdiff1d(design.fitting, checked), Split.VALIDATION: checked}
    drawn = {split: _evenly(rows, design.weights(rows), random) for split, rows in parts.items()}
    rows = np.concatenate([*drawn.values()])
    splits = np.repeat([*drawn], [*map(len, drawn.values())])
    values = np.column_stack([rows, partners[rows]])
    return Examples(values, 1, design.classes[rows], splits, design.dataset.classes)


def _evenly(rows: Array, weights: Array, random: np.random.Generator) -> Array:
    """Systematic resampling, which repeats no row more often than it must."""
    points = (np.arange(len(rows)) + random.random()) / len(rows) * weights.sum()
    return rows[np.searchsorted(weights.cumsum(), points).clip(max=len(rows) - 1)]


def _objective(model: LastLayers, rows: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
    logits, paired = model(rows), rows[:, 0] != rows[:, 1]
    loss = cross_entropy(logits, labels)
    if paired.any():
        changes = logits[paired] - model(rows[paired, 1:])
        loss = loss + PENALTY * changes.var(dim=1).sum() / len(rows)
    return loss

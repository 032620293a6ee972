"""Data with concepts that can be added by editing the input, and a small model for each kind.

Every example has a patient, who adds a pattern of their own. All but the digits is simulated.
"""

from collections import OrderedDict
from dataclasses import dataclass

import numpy as np
import torch
from sklearn.datasets import load_digits
from torch import nn

from carscope.util.arrays import Array

PER_PATIENT = 5


@dataclass(frozen=True)
class Sample:
    inputs: Array
    labels: Array
    patients: Array

    def __len__(self) -> int:
        return len(self.labels)

    def take(self, rows: Array) -> "Sample":
        return Sample(self.inputs[rows], self.labels[rows], self.patients[rows])


class World:
    layers = ("early", "middle", "late")
    places: dict[str, tuple[int | slice, ...]]  # where each concept goes
    height: float  # of a mark
    patient_noise: float
    epochs: int

    def split(self, random: np.random.Generator) -> list[Sample]:
        """Examples to train on, to audit, and to make concept sets from."""
        inputs, labels, sizes = self._examples(random)
        patients = np.arange(len(labels)) // PER_PATIENT
        own = random.normal(0, self.patient_noise, (patients.max() + 1, *inputs.shape[1:]))
        whole = Sample((inputs + own[patients]).astype(np.float32), labels, patients)
        return [whole.take(rows) for rows in np.split(np.arange(len(labels)), np.cumsum(sizes))]

    def add(
        self, inputs: Array, where: Array, name: str, either_way: bool, random: np.random.Generator
    ) -> Array:
        """With ``either_way``, a mark is up or down at random, so no hyperplane finds it."""
        signs = random.choice([-1, 1], len(inputs)) if either_way else np.ones(len(inputs))
        mark = np.zeros_like(inputs[0])
        mark[self.places[name]] = self.height
        return inputs + np.multiply.outer(signs * where, mark).astype(np.float32)

    def network(self) -> nn.Module:
        raise NotImplementedError

    def _examples(self, random: np.random.Generator) -> tuple[Array, Array, list[int]]:
        raise NotImplementedError


def _stack(early: list[nn.Module], middle: list[nn.Module], width: int, classes: int) -> nn.Module:
    late = nn.Sequential(nn.Flatten(), nn.Linear(width, 32), nn.ReLU())
    blocks = {"early": nn.Sequential(*early), "middle": nn.Sequential(*middle), "late": late}
    return nn.Sequential(OrderedDict(**blocks, head=nn.Linear(32, classes)))


class Images(World):
    """scikit-learn's digits, in a frame two pixels wide."""

    height, patient_noise, epochs = 1.0, 0.1, 25

    def __init__(self) -> None:
        self.places = {
            "mark": (0, slice(0, 4), slice(0, 2)),
            "bystander": (0, slice(8, 12), slice(10, 12)),
        }

    def network(self) -> nn.Module:
        def block(before: int, after: int) -> list[nn.Module]:
            return [nn.Conv2d(before, after, 3, padding=1), nn.MaxPool2d(2), nn.ReLU()]

        return _stack(block(1, 8), block(8, 16), 144, 10)

    def _examples(self, random: np.random.Generator) -> tuple[Array, Array, list[int]]:
        digits, order = load_digits(), random.permutation(1797)
        images = np.pad(digits.images[order] / 16, ((0, 0), (2, 2), (2, 2)))
        return images[:, None], digits.target[order], [800, 500]


class Series(World):
    """Noisy waves of three frequencies."""

    height, patient_noise, epochs = 3.0, 0.4, 12

    def __init__(self) -> None:
        self.places = {"mark": (0, slice(6, 10)), "bystander": (0, slice(50, 54))}

    def network(self) -> nn.Module:
        def block(before: int, after: int) -> list[nn.Module]:
            return [nn.Conv1d(before, after, 7, padding=3), nn.MaxPool1d(2), nn.ReLU()]

        return _stack(block(1, 8), block(8, 8), 128, 3)

    def _examples(self, random: np.random.Generator) -> tuple[Array, Array, list[int]]:
        labels, time = random.integers(0, 3, 4000), np.linspace(0, 2 * np.pi, 64)
        cycles = 3 + labels + random.normal(0, 0.25, 4000)
        waves = np.sin(cycles[:, None] * time + random.uniform(0, 2 * np.pi, (4000, 1)))
        return (waves + random.normal(0, 0.5, waves.shape))[:, None], labels, [2000, 1000]


class Tables(World):
    """Ten columns that overlap between two classes, and two that hold the concepts."""

    height, patient_noise, epochs = 3.0, 0.3, 8

    def __init__(self) -> None:
        self.places = {"mark": (10,), "bystander": (11,)}

    def network(self) -> nn.Module:
        return _stack([nn.Linear(12, 48), nn.ReLU()], [nn.Linear(48, 32), nn.ReLU()], 32, 2)

    def _examples(self, random: np.random.Generator) -> tuple[Array, Array, list[int]]:
        labels = random.integers(0, 2, 5000)
        columns = random.normal(0, 1, (5000, 10)) + 0.9 * (labels[:, None] - 0.5)
        return np.column_stack([columns, random.normal(0, 0.3, (5000, 2))]), labels, [3000, 1000]


WORLDS = {"images": Images(), "series": Series(), "tables": Tables()}


def train(world: World, inputs: Array, labels: Array, seed: int) -> nn.Module:
    torch.manual_seed(seed)
    return fit(world.network(), torch.from_numpy(inputs), torch.from_numpy(labels), world.epochs)


def fit(model: nn.Module, x: torch.Tensor, y: torch.Tensor, epochs: int) -> nn.Module:
    optimizer = torch.optim.Adam(model.parameters(), lr=3e-3, weight_decay=1e-3)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, epochs)
    for _ in range(epochs):
        for rows in torch.randperm(len(y)).split(32):
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(x[rows]), y[rows]).backward()
            optimizer.step()
        schedule.step()
    return model.eval()

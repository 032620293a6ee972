"""A small network on the Wisconsin breast cancer table."""

from collections import OrderedDict

import torch
from torch import nn


class Standardise(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("std", torch.ones(width))

    def forward(self, measurements: torch.Tensor) -> torch.Tensor:
        return (measurements - self.mean) / self.std


def build() -> nn.Module:
    layers = OrderedDict(
        scale=Standardise(30),
        hidden1=nn.Sequential(nn.Linear(30, 32), nn.ReLU()),
        hidden2=nn.Sequential(nn.Linear(32, 16), nn.ReLU()),
        head=nn.Linear(16, 1),
    )
    return nn.Sequential(layers)

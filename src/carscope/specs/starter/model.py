"""A small classifier of wines. Put your own model's code in its place."""

import torch
from torch import nn


class WineNet(nn.Module):
    mean: torch.Tensor
    std: torch.Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(13))
        self.register_buffer("std", torch.ones(13))
        self.hidden1 = nn.Sequential(nn.Linear(13, 32), nn.ReLU())
        self.hidden2 = nn.Sequential(nn.Linear(32, 16), nn.ReLU())
        self.head = nn.Linear(16, 3)

    def forward(self, measurements: torch.Tensor) -> torch.Tensor:
        return self.head(self.hidden2(self.hidden1((measurements - self.mean) / self.std)))


def build() -> WineNet:
    return WineNet()

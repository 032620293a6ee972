"""A small classifier of 8 x 8 digits."""

from collections import OrderedDict

from torch import nn


def build() -> nn.Module:
    return nn.Sequential(
        OrderedDict(
            conv1=nn.Sequential(nn.Conv2d(1, 16, 3, padding=1), nn.ReLU()),
            conv2=nn.Sequential(nn.Conv2d(16, 16, 3, padding=1), nn.MaxPool2d(2), nn.ReLU()),
            hidden=nn.Sequential(nn.Flatten(), nn.Linear(256, 128), nn.ReLU(), nn.Dropout(0.3)),
            head=nn.Linear(128, 10),
        )
    )

"""The paper's network for prostate cancer (its Table 6)."""

from collections import OrderedDict

from torch import nn


def build(inputs: int) -> nn.Module:
    return nn.Sequential(
        OrderedDict(
            lin1=nn.Sequential(nn.Linear(inputs, 400), nn.ReLU()),
            lin2=nn.Sequential(nn.Dropout(0.3), nn.Linear(400, 100), nn.ReLU()),
            head=nn.Sequential(nn.Dropout(0.3), nn.Linear(100, 2)),
        )
    )

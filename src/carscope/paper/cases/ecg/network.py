"""The paper's ECG network (its Table 3)."""

from collections import OrderedDict

from torch import nn


def build() -> nn.Module:
    def block(channels_in: int, channels_out: int) -> nn.Module:
        # As in the table, pooling is the blocks' only non-linearity.
        return nn.Sequential(nn.Conv1d(channels_in, channels_out, 3, padding=1), nn.MaxPool1d(2))

    return nn.Sequential(
        OrderedDict(
            conv1=block(1, 16),
            conv2=block(16, 64),
            conv3=block(64, 128),
            lin=nn.Sequential(nn.Flatten(), nn.Linear(2944, 32), nn.LeakyReLU(0.01)),
            head=nn.Linear(32, 2),
        )
    )

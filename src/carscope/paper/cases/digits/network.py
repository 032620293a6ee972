"""The paper's MNIST network (its Table 2), and the same for 8 x 8 images."""

from collections import OrderedDict

from torch import nn


def mnist() -> nn.Module:
    return _network(kernel=5, padding=0, flattened=512)


def digits() -> nn.Module:
    return _network(kernel=3, padding=1, flattened=128)


def _network(kernel: int, padding: int, flattened: int) -> nn.Module:
    def block(channels_in: int, channels_out: int) -> nn.Module:
        convolution = nn.Conv2d(channels_in, channels_out, kernel, padding=padding)
        # Pooling first gives the table's function, as ReLU and channel dropout both commute with
        # a maximum, and leaves them a quarter of the work.
        return nn.Sequential(convolution, nn.MaxPool2d(2), nn.ReLU(), nn.Dropout2d(0.2))

    return nn.Sequential(
        OrderedDict(
            conv1=block(1, 16),
            conv2=block(16, 32),
            lin1=nn.Sequential(nn.Flatten(), nn.Linear(flattened, 10)),
            lin2=nn.Sequential(nn.Dropout(0.2), nn.Linear(10, 5)),
            head=nn.Sequential(nn.Dropout(0.2), nn.Linear(5, 10)),
        )
    )

import pytest
import torch
from audits import rows
from torch import nn

from carscope.examples.selection import Selection
from carscope.models.layers.dataflow import never_bypassed
from carscope.models.pytorch import TorchModel


class Detour(nn.Module):
    """``join`` is given the input and the first layer's output."""

    def __init__(self, join):
        super().__init__()
        self.first, self.second, self.head = nn.Linear(4, 4), nn.Linear(4, 4), nn.Linear(4, 2)
        self.join = join

    def forward(self, x):
        return self.head(self.second(self.join(x, self.first(x))))


def assigned(x, hidden):
    hidden[:, 0] = x[:, 0]
    return hidden


def through_a_view(x, hidden):
    hidden[:, :2].add_(x[:, :2])
    return hidden


DETOURS = {
    "residual": lambda x, hidden: hidden + x,
    "rare": lambda x, hidden: hidden + (x > 100),
    "detached": lambda x, hidden: torch.add(hidden, other=x.detach()),
    "listed": lambda x, hidden: torch.stack([hidden, x]).sum(0),
    "assigned": assigned,
    "view": through_a_view,
    "branch": lambda x, hidden: -hidden if x.max() > 100 else hidden,
    "number": lambda x, hidden: hidden * x[0, 0].item(),
    "numpy": lambda x, hidden: hidden + torch.from_numpy(x.numpy() * 2),
}


def proved(join):
    model = Detour(join)
    return never_bypassed(
        TorchModel(model), Selection.of(TorchModel(model).examples(rows(6, 4))), ["first", "second"]
    )


@pytest.mark.parametrize("name", DETOURS)
def test_no_path_round_a_layer_is_missed(name):
    found = proved(DETOURS[name])
    # What leaves PyTorch could come back anywhere.
    assert found == (set() if name in ("branch", "number", "numpy") else {"second"})


def test_reading_only_the_inputs_shape_is_no_path():
    assert proved(lambda x, hidden: hidden.relu_().view(len(x), x.shape[1])) == {"first", "second"}

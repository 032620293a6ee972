from contextlib import suppress

import numpy as np
import pytest
import torch
from torch import nn

from carscope import CarscopeError, activations


@pytest.fixture
def model():
    torch.manual_seed(0)
    block = nn.Sequential(nn.Conv2d(1, 2, 3), nn.ReLU(inplace=True))
    return nn.Sequential(block, nn.BatchNorm2d(2), nn.Dropout(), nn.Flatten(), nn.Linear(8, 3))


@pytest.fixture
def images():
    return torch.randn(7, 1, 4, 4, generator=torch.Generator().manual_seed(1))


def test_values_are_those_before_an_in_place_relu(model, images):
    found = activations(model, images, ["0.0", "4"], batch_size=3)
    with torch.no_grad():
        assert found["0.0"] == pytest.approx(model[0][0](images).flatten(1).numpy(), abs=1e-6)
        assert found["4"] == pytest.approx(model.eval()(images).numpy(), abs=1e-6)
    assert found["0.0"].min() < 0


def test_one_pass_serves_every_layer(model, images):
    seen = []
    model.register_forward_hook(lambda module, inputs, output: seen.append(len(output)))
    activations(model, images, ["0", "1", "4"], batch_size=4)
    assert seen == [2, 3, 4, 3]  # two trials find the batch axis


@pytest.mark.parametrize("fails", [False, True])
def test_the_model_is_left_as_it_was(model, images, fails):
    model[2].eval()
    modes = [module.training for module in model.modules()]
    with suppress(RuntimeError):
        activations(model, images[..., :2] if fails else images, "1")
    assert [module.training for module in model.modules()] == modes
    assert not any(module._forward_hooks for module in model.modules())
    assert model[1].num_batches_tracked == 0


def test_inputs_are_not_overwritten(images):
    before = images.clone()
    activations(nn.Sequential(nn.ReLU(inplace=True)), images, "0")
    assert torch.equal(images, before)


def test_float64_arrays_into_a_half_precision_model(model, images):
    expected = activations(model, images, "4")["4"]
    found = activations(model.bfloat16(), images.double().numpy(), "4")["4"]
    assert found.dtype == np.float32
    assert found == pytest.approx(expected, abs=0.02)


class Awkward(nn.Module):
    def __init__(self):
        super().__init__()
        self.twice, self.never, self.recurrent = nn.ReLU(), nn.ReLU(), nn.GRU(2, 2)
        self.merged = nn.Flatten(0)

    def forward(self, x):
        return self.merged(self.recurrent(self.twice(self.twice(x)))[0])


@pytest.mark.parametrize(
    ("layer", "message"),
    [
        ("twice", "ran 2 times"),
        ("never", "ran 0 times"),
        ("recurrent:2", "one of: 'recurrent:0', 'recurrent:1'"),
        ("merged", "one dimension for the batch"),
        ("twise", "Did you mean 'twice'"),
    ],
)
def test_ambiguous_layers_are_refused(layer, message):
    with pytest.raises(CarscopeError, match=message):
        activations(Awkward(), torch.ones(3, 2), layer)


def test_nan_is_counted_and_located(model, images):
    images[[2, 5]] = torch.nan
    with pytest.raises(CarscopeError, match=r"2 of 7 examples .* inputs\[2\] and inputs\[5\]"):
        activations(model, images, "4")

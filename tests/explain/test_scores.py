import numpy as np
import pytest
import torch
from captum.attr import LayerGradientXActivation
from torch import nn

from carscope import CAR, CAV, CarscopeError, MeanDifference, activations, tcar, tcav


def test_tcar_divides_by_the_count_of_each_class():
    probe = CAR().fit([[-2.0], [-1.0], [1.0], [2.0]], [0, 0, 1, 1])
    scores = tcar(probe, [[1.5], [1.0], [-1.0], [-1.5], [2.0]], ["a", "b", "b", "b", "b"])
    assert scores.to_dict() == {"a": 1.0, "b": 0.5}


@pytest.fixture
def audit():
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 8), nn.Tanh(), nn.Linear(8, 3))
    inputs, labels = 3 * torch.randn(90, 4), torch.arange(90) % 3
    return CAV().fit(activations(model, inputs, "0")["0"], inputs[:, 0] > 0), model, inputs, labels


@pytest.mark.parametrize("output", ["probability", "logit"])
def test_tcav_equals_the_signs_of_captums_gradients(audit, output):
    probe, model, inputs, labels = audit
    forward = model if output == "logit" else lambda x: model(x).softmax(dim=1)
    captum = LayerGradientXActivation(forward, model[0], multiply_by_inputs=False)
    rising = captum.attribute(inputs, target=labels).detach().numpy() @ probe.coef_[0] > 0
    expected = [rising[label::3].mean() for label in range(3)]
    assert any(0 < share < 1 for share in expected)
    model.requires_grad_(False)
    with torch.no_grad():
        assert list(tcav(*audit, layer="0", output=output, batch_size=32)) == expected


def test_tcav_survives_a_saturated_softmax():
    model = nn.Sequential(nn.Identity(), nn.Linear(1, 2, bias=False))
    model[1].weight.data = torch.tensor([[-500.0], [500.0]])
    inputs = torch.tensor([[-1.0], [1.0]])
    probe = MeanDifference().fit(inputs, [0, 1])
    assert list(tcav(probe, model, inputs, [0, 1], layer="0")) == [0, 1]


def test_bad_input(audit):
    probe, model, inputs, labels = audit
    for arguments, layer, message in [
        ((CAR(), model, inputs, labels), "0", "needs a direction"),
        ((probe, model, inputs, labels + 1), "0", "has 3 outputs"),
        ((probe, model, inputs, labels[:5]), "0", "one for each of 90"),
        ((probe, model, inputs, labels / 2), "0", "whole numbers"),
        ((probe, model, inputs, labels), "4", "fitted on 8 values"),
    ]:
        with pytest.raises(CarscopeError, match=message):
            tcav(*arguments, layer=layer)
    with pytest.raises(CarscopeError, match="1 examples have no label"):
        tcar(probe, np.ones((2, 8)), [1, np.nan])

import numpy as np
import pytest
import torch
from captum.attr import IntegratedGradients
from torch import nn

from carscope import CAR, CAV, CarscopeError, activations, attribute
from carscope.examples.selection import Selection
from carscope.explain.attribution import IntegrationPath, attribute_all
from carscope.models.pytorch import TorchModel


@pytest.fixture
def audit():
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(6, 5), nn.Tanh(), nn.Linear(5, 3))
    inputs = torch.randn(40, 6)
    return CAR().fit(activations(model, inputs, "1")["1"], inputs[:, 0] > 0), model, inputs[:7]


def test_equals_captum_on_the_papers_formula(audit):
    probe, model, inputs = audit
    examples, positive = torch.tensor(probe.examples_), torch.tensor(probe.has_concept_)

    def density(x):
        kernel = torch.exp(-probe.gamma_ * (model[:2](x)[:, None] - examples).square().sum(-1))
        return kernel[:, positive].mean(1) - kernel[:, ~positive].mean(1)

    expected = IntegratedGradients(density).attribute(inputs).detach().numpy()
    assert attribute(*audit, layer="1") == pytest.approx(expected, abs=1e-6)
    assert all(weights.grad is None for weights in model.parameters())


def test_vanilla_equals_captum_on_the_class_probability(audit):
    _, model, inputs = audit
    labels = torch.arange(7) % 3
    expected = IntegratedGradients(lambda x: model(x).softmax(1)).attribute(inputs, target=labels)
    path = IntegrationPath("integrated_gradients", 50, 0)
    (found,) = attribute_all(
        TorchModel(model),
        Selection.of(TorchModel(model).examples(inputs)),
        [],
        "",
        path,
        labels.numpy(),
    )
    assert np.stack(found.maps) == pytest.approx(expected.detach().numpy(), abs=1e-6)


@pytest.mark.parametrize("shape", [(), (6,), (7, 6)])
@pytest.mark.parametrize(
    ("method", "n_steps", "tolerance"),
    [("integrated_gradients", 50, 1e-5), ("gradient_shap", 4000, 0.02)],
)
def test_attributions_add_up_to_the_change_in_density(audit, shape, method, n_steps, tolerance):
    probe, model, inputs = audit
    baseline = torch.randn(shape)
    start, end = (
        probe.density(activations(model, x, "1")["1"]) for x in (baseline.expand(7, 6), inputs)
    )
    found = attribute(
        *audit, layer="1", baseline=baseline, method=method, n_steps=n_steps, batch_size=20_000
    )
    assert found.sum(axis=1) == pytest.approx(end - start, abs=tolerance)


def test_gradient_shap_is_seeded_and_leaves_the_global_generators(audit):
    numpy_state, torch_state = np.random.get_state()[1].copy(), torch.get_rng_state()
    first, again, other = (
        attribute(*audit, layer="1", method="gradient_shap", random_state=s) for s in (1, 1, 2)
    )
    assert np.array_equal(first, again)
    assert not np.array_equal(first, other)
    assert np.array_equal(np.random.get_state()[1], numpy_state)
    assert torch.equal(torch.get_rng_state(), torch_state)


def test_bad_input(audit):
    for options, message in [
        ({"layer": "2"}, "fitted on 5 values"),
        ({"layer": "1", "method": "gradientshap"}, "Did you mean 'gradient_shap'"),
        ({"layer": "1", "baseline": np.zeros(4)}, r"shape \(6,\)"),
    ]:
        with pytest.raises(CarscopeError, match=message):
            attribute(*audit, **options)
    with pytest.raises(CarscopeError, match="pass a fitted CAR"):
        attribute(CAV(), *audit[1:], layer="1")


def test_threads_do_not_change_the_maps_or_the_callers_setting():
    torch.manual_seed(0)
    model, X = nn.Sequential(nn.Linear(4, 8), nn.Tanh()), torch.randn(40, 4)
    probe, usual = CAR().fit(model(X).detach(), X[:, 0] > 0), torch.get_num_threads()
    maps = []
    try:
        for threads in (1, 3):
            torch.set_num_threads(threads)
            maps.append(attribute(probe, model, X, layer="1"))
            assert torch.get_num_threads() == threads
    finally:
        torch.set_num_threads(usual)
    assert maps[1] == pytest.approx(maps[0], abs=1e-7)

"""Each shortcut against the plain computation, and batches that shrink to fit a device."""

import numpy as np
import pytest
import torch
from captum.attr import IntegratedGradients
from scipy.optimize import brentq
from sklearn.linear_model import SGDClassifier
from sklearn.model_selection import permutation_test_score
from torch import nn

import carscope
from carscope.explain import integrated_gradients
from carscope.probes import linear
from carscope.probes.fast.batched_sgd import FEWEST, decisions
from carscope.probes.fast.device_products import products_on
from carscope.probes.fast.gram import Products
from carscope.stats.folds import Fold

needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")


def wide(count, scale=1.0):
    random = np.random.default_rng(count)
    return scale * random.normal(1, size=(count, 90)), random.permutation(count) % 2


@pytest.mark.filterwarnings("ignore:Maximum number of iteration")
@pytest.mark.parametrize(
    ("scale", "settings"),
    [(1, {}), (30, {}), (0.02, {}), (1, {"alpha": 3.0}), (1, {"alpha": 1e-5, "max_iter": 4})],
)
def test_lockstep_gives_scikit_learns_decision_values(scale, settings):
    X, y = wide(50, scale)
    solver = SGDClassifier(**{"alpha": 0.01, "random_state": 2**31 + 5} | settings)
    orders = [np.random.default_rng(seed).permutation(50) for seed in range(40)]
    folds = [Fold(order[:37], y[order[:37]], order[37:]) for order in orders]
    found = decisions(solver, X @ X.T, folds)
    assert sum(values is None for values in found) <= FEWEST
    for fold, values in zip(folds, found, strict=True):
        if values is not None:
            expected = solver.fit(X[fold.train], fold.has_concept).decision_function(X[fold.test])
            assert values == pytest.approx(expected, rel=1e-7, abs=1e-9)


@pytest.mark.parametrize("broken", [False, True])
def test_cav_scores_are_scikit_learns_even_if_lockstep_stops_matching(monkeypatch, broken):
    X, y = wide(63)  # so the folds differ in size
    if broken:
        monkeypatch.setattr(linear, "decisions", lambda *given: [-v for v in spied(*given)])

    def spied(*given):
        return [np.ones(1) if v is None else v for v in decisions(*given)]

    expected = permutation_test_score(
        SGDClassifier(alpha=0.01, random_state=0), X, y, n_permutations=25
    )
    found = carscope.permutation_test(carscope.CAV(), X, y, n_permutations=25)
    assert np.array_equal(found.null_scores, expected[1])


class Opened(nn.Module):
    def __init__(self, start):
        super().__init__()
        self.first, self.second = nn.Conv2d(2, 2, 3, padding=1), nn.Conv2d(2, 2, 3, padding=1)
        self.hidden = nn.Sequential(nn.Flatten(), nn.Linear(32, 4), nn.Tanh())
        self.rows, self.start = nn.Linear(4, 4), start

    def forward(self, x):
        return self.hidden(self.start(self, x))


STARTS = {  # and whether every path goes through one affine layer
    "plain": (lambda m, x: m.first(x).tanh(), True),
    "in place after": (lambda m, x: m.first(x).tanh_(), True),
    "linear on rows": (lambda m, x: m.rows(x).tanh(), True),
    "in place on a view": (lambda m, x: m.rows(x).tanh_(), False),
    "in place before": (lambda m, x: m.first(x.sin_()), False),
    "skip": (lambda m, x: m.first(x).tanh() + x, False),
    "two branches": (lambda m, x: m.first(x) * m.second(x), False),
    "used twice": (lambda m, x: m.first(m.first(x).tanh()), True),
}


@pytest.mark.parametrize("batch_size", [7, 256])
@pytest.mark.parametrize("start", STARTS)
def test_attribution_is_captums_however_the_model_opens(monkeypatch, start, batch_size):
    torch.manual_seed(0)
    model, inputs = Opened(STARTS[start][0]), torch.randn(30, 2, 4, 4)
    model.to(memory_format=torch.channels_last)
    probe = carscope.CAR().fit(carscope.activations(model, inputs, "hidden")["hidden"], [0, 1] * 15)
    expected = IntegratedGradients(lambda x: probe.density(model(x.clone()))).attribute(
        inputs[:7], 0.3
    )
    decided, decide = set(), integrated_gradients._is_only_way
    monkeypatch.setattr(
        integrated_gradients,
        "_is_only_way",
        lambda *given: decided.add(own := decide(*given)) or own,
    )
    found = carscope.attribute(
        probe, model, inputs[:7], layer="hidden", baseline=0.3, batch_size=batch_size
    )
    assert found == pytest.approx(expected.detach().numpy(), abs=1e-6)
    assert any(decided) == STARTS[start][1]


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_cuda)])
def test_products_on_a_device_are_numpys(device):
    X = 1e4 + wide(40)[0].astype(np.float32)
    for a, b in ((X, X), (X[:9], X)):
        with products_on(device):
            found = Products(a, b)
            inner, distances = found.inner, found.squared_distances
        a, b = a.astype(float), b.astype(float)
        assert inner == pytest.approx(a @ b.T, rel=1e-12)
        assert distances == pytest.approx(((a[:, None] - b) ** 2).sum(axis=2), abs=1e-9)


class Cramped(nn.Sequential):
    most = 10_000

    def forward(self, x):
        if len(x) > self.most:
            raise torch.OutOfMemoryError("simulated")
        return super().forward(x)


def test_batches_shrink_when_memory_runs_out():
    torch.manual_seed(0)
    model, inputs = Cramped(nn.Linear(6, 5), nn.Tanh(), nn.Linear(5, 3)), torch.randn(40, 6)
    hidden, labels = carscope.activations(model, inputs, "1")["1"], np.arange(40) % 3
    car, cav = (probe.fit(hidden, inputs[:, 0] > 0) for probe in (carscope.CAR(), carscope.CAV()))

    def explain():
        return (
            carscope.activations(model, inputs, "1")["1"],
            carscope.attribute(car, model, inputs, layer="1"),
            carscope.tcav(cav, model, inputs, labels, layer="1").to_numpy(),
        )

    roomy = explain()
    model.most = 5
    for found, expected in zip(explain(), roomy, strict=True):
        assert found == pytest.approx(expected, abs=1e-6)
    model.most = 0
    with pytest.raises(carscope.CarscopeError, match="on a single example"):
        explain()


@pytest.mark.parametrize(("scale", "shift"), [(1, 0), (1, 1e4), (1e-22, 0), (1e19, 0)])
def test_predictions_follow_the_exact_decision_values_up_to_the_boundary(scale, shift):
    random = np.random.default_rng(0)
    X = random.normal(size=(60, 300)) + np.tile([[0], [0.3]], (30, 1))
    probe = carscope.CAR().fit((scale * X + shift).astype(np.float32), [0, 1] * 30)

    def between(shares):
        return (scale * (X[0] + np.outer(shares, X[1] - X[0])) + shift).astype(np.float32)

    edge = brentq(lambda share: probe.decision_function(between([share]))[0], 0, 1)
    points = between(edge + np.outer([-1, 1], np.logspace(-8, 0, 400)).ravel())
    assert np.array_equal(probe.predict(points), probe.decision_function(points) >= 0)

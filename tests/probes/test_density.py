import numpy as np
import pytest
import torch
from sklearn.metrics import balanced_accuracy_score
from sklearn.metrics.pairwise import rbf_kernel

from carscope import CAR, CarscopeError

KERNELS = ["rbf", "linear", "poly", "sigmoid", "matern"]


def test_worked_by_hand():
    probe = CAR(gamma=0.5).fit([[0.0], [2.0], [3.0]], [1, 1, 0])
    assert probe.density([[1.0]]) == pytest.approx(np.exp(-0.5) - np.exp(-2))


@pytest.mark.parametrize("kernel", KERNELS)
def test_tensors_give_the_same_values_and_true_gradients(loops, kernel):
    X, y, unseen = loops
    probe = CAR(kernel).fit(X, y)
    # The first point is a fitted example, where a distance is zero.
    points = torch.tensor(np.vstack([X[:1], unseen[:2]]), requires_grad=True)
    assert probe.density(points).detach().numpy() == pytest.approx(
        probe.density(points.detach().numpy())
    )
    assert torch.autograd.gradcheck(probe.density, points)


def test_trials_score_each_example_without_its_own_vote(loops):
    X, y, _ = loops
    for trial in CAR().fit(X, y).tune_density(5).density_trials_.itertuples():
        votes = []
        for i, row in enumerate(rbf_kernel(X, gamma=trial.gamma)):
            others, sides = np.delete(row, i), np.delete(y, i)
            votes.append(others[sides == 1].mean() > others[sides == 0].mean())
        assert trial.accuracy == pytest.approx(balanced_accuracy_score(y, votes))


def test_tuning_starts_at_the_default_and_changes_only_the_density(loops):
    X, y, unseen = loops
    plain, tuned = CAR().fit(X, y), CAR().fit(X, y).tune_density(20)
    trials = tuned.density_trials_
    assert trials["gamma"][0] == plain.gamma_
    assert trials.query("chosen")["accuracy"].item() == trials["accuracy"].max()
    assert trials["accuracy"].max() > trials["accuracy"][0]
    kernel = rbf_kernel(unseen, X, gamma=tuned.density_gamma_)
    expected = kernel[:, y == 1].mean(axis=1) - kernel[:, y == 0].mean(axis=1)
    assert tuned.density(unseen) == pytest.approx(expected)
    assert np.array_equal(tuned.decision_function(unseen), plain.decision_function(unseen))


def test_the_search_follows_the_scale_of_the_layer(loops):
    X, y, _ = loops
    small, large = (CAR().fit(X * scale, y).tune_density(8).density_gamma_ for scale in (1, 1024))
    assert large * 1024**2 == pytest.approx(small)


def test_a_dead_layer_can_be_tuned():
    probe = CAR().fit(np.zeros((10, 3)), np.arange(10) % 2).tune_density(3)
    assert probe.density(np.zeros((1, 3))) == pytest.approx(0)


def test_a_linear_kernel_has_no_width(loops):
    with pytest.raises(CarscopeError, match="no width"):
        CAR("linear").fit(*loops[:2]).tune_density()

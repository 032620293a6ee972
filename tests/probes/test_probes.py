import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist, pdist
from sklearn.gaussian_process.kernels import Matern
from sklearn.linear_model import SGDClassifier
from sklearn.neighbors import NearestCentroid
from sklearn.svm import SVC
from sklearn.utils.estimator_checks import parametrize_with_checks

from carscope import CAR, CAV, CarscopeError, MeanDifference
from carscope.probes.fast import gram


@parametrize_with_checks([CAR(), CAR("matern"), CAV(), MeanDifference()])
def test_scikit_learn_contract(estimator, check):
    check(estimator)


@pytest.mark.parametrize("kernel", ["rbf", "linear", "poly", "sigmoid"])
@pytest.mark.parametrize("settings", [{}, {"C": 7, "gamma": 0.02, "degree": 2, "coef0": 0.5}])
def test_car_equals_svc(loops, kernel, settings):
    X, y, unseen = loops
    ours, theirs = CAR(kernel, **settings).fit(X, y), SVC(kernel=kernel, **settings).fit(X, y)
    assert np.array_equal(ours.predict(unseen), theirs.predict(unseen))
    assert ours.decision_function(unseen) == pytest.approx(
        theirs.decision_function(unseen), abs=1e-5
    )


def test_car_takes_the_solvers_own_path_on_noise():
    for seed in range(20):
        random = np.random.default_rng(seed)
        X, y = 9 * random.normal(size=(200, 5)).astype(np.float32), random.integers(2, size=200)
        assert CAR().fit(X, y).intercept_ == pytest.approx(SVC().fit(X, y).intercept_, abs=1e-7)


def test_matern_equals_svc_with_the_gaussian_process_kernel(loops):
    X, y, unseen = loops
    theirs = SVC(kernel=Matern(length_scale=2, nu=1.5)).fit(X, y).decision_function(unseen)
    ours = CAR("matern", gamma=1 / 8).fit(X, y).decision_function(unseen)
    assert ours == pytest.approx(theirs, abs=1e-5)


def test_identical_examples_fall_on_the_same_side_as_in_svc():
    X, y = np.ones((10, 3)), np.arange(10) % 2
    assert np.array_equal(CAR().fit(X, y).predict(X), SVC().fit(X, y).predict(X))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_cav_equals_sgd(loops, dtype):
    X, y = loops[0].astype(dtype), loops[1]
    theirs = SGDClassifier(alpha=0.01, max_iter=1000, tol=1e-3, random_state=4).fit(X, y)
    ours = CAV(random_state=4).fit(X, y)
    assert np.array_equal(ours.coef_, theirs.coef_)
    assert ours.intercept_ == theirs.intercept_


@pytest.mark.filterwarnings("ignore:self.within_class_std_dev_")
def test_mean_difference_equals_nearest_centroid(loops):
    X, y, unseen = loops
    theirs = NearestCentroid().fit(X, y).predict(unseen)
    assert np.array_equal(MeanDifference().fit(X, y).predict(unseen), theirs)


def test_only_a_region_covers_two_clusters():
    corners = np.repeat([[3, 3], [-3, -3], [3, -3], [-3, 3]], 30, axis=0)
    X, y = corners + np.random.default_rng(0).normal(size=corners.shape), np.repeat([1, 0], 60)
    assert CAR().fit(X, y).score(X, y) > 0.98
    assert CAV().fit(X, y).score(X, y) < 0.8


def test_large_activations_do_not_cancel(loops):
    X, y, unseen = loops
    near = CAR(gamma=0.1).fit(X, y).decision_function(unseen)
    far = CAR(gamma=0.1).fit(X + 1e9, y).decision_function(unseen + 1e9)
    assert far == pytest.approx(near, abs=1e-6)


def test_median_gamma(loops):
    X, y, _ = loops
    expected = 1 / np.median(pdist(X, "sqeuclidean"))
    assert CAR(gamma="median").fit(X, y).gamma_ == pytest.approx(expected)


@given(st.integers(0, 999), st.integers(2, 9), st.integers(1, 40), st.integers(1, 100))
def test_blocked_products_are_exact(seed, rows, width, block):
    a, b = np.random.default_rng(seed).normal(5, size=(2, rows, width))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(gram, "BLOCK_VALUES", block)
        products, coordinates = gram.Products(a, b), gram.Gram(a).coordinates
        assert products.inner == pytest.approx(a @ b.T)
        assert products.squared_distances == pytest.approx(cdist(a, b, "sqeuclidean"), abs=1e-9)
    assert coordinates @ coordinates.T == pytest.approx(a @ a.T)
    assert gram.Gram(a).variance(np.arange(rows)[1:]) == pytest.approx(a[1:].var())


def test_tensors_of_any_shape_and_precision(loops):
    X, y, _ = loops
    images = torch.tensor(X).view(-1, 1, 8, 8).bfloat16().requires_grad_()
    assert np.array_equal(CAR().fit(images, torch.tensor(y)).predict(X), CAR().fit(X, y).predict(X))


def test_a_probe_keeps_its_own_copy_of_the_examples(loops):
    X, y, unseen = loops
    buffer = X.copy()
    probe = CAR().fit(buffer, y)
    buffer[:] = 0
    assert np.array_equal(probe.predict(unseen), SVC().fit(X, y).predict(unseen))


@pytest.mark.parametrize(
    ("action", "message"),
    [
        (lambda X, y: CAR("polynomial").fit(X, y), "Did you mean 'poly'"),
        (lambda X, y: CAR(gamma=-1).fit(X, y), "gamma must be a positive"),
        (lambda X, y: CAR(gamma="wide").fit(X, y), "'scale', 'median' or a number"),
        (lambda X, y: CAV(loss="hing").fit(X, y), "Did you mean 'hinge'"),
        (lambda X, y: CAR().fit(X, y * 0), "has 1 class"),
        (lambda X, y: CAR().fit(X * np.nan, y), "NaN"),
        (lambda X, y: CAR().fit(X, y).predict(X[:, :5]), "5 features"),
        (lambda X, y: CAV().predict(X), "not fitted"),
    ],
)
def test_bad_input(loops, action, message):
    with pytest.raises(CarscopeError, match=message):
        action(*loops[:2])

import numpy as np
import pytest
from scipy.stats import binomtest
from sklearn.linear_model import SGDClassifier
from sklearn.model_selection import permutation_test_score
from sklearn.neighbors import NearestCentroid
from sklearn.svm import SVC

from carscope import CAR, CAV, CarscopeError, MeanDifference, permutation_test
from carscope.probes.fast.gram import Gram
from carscope.probes.permutation import PermutationTest, corrected, shuffle_by_group

PAIRS = {
    "rbf": (CAR(), SVC()),
    "poly": (CAR("poly"), SVC(kernel="poly")),
    "cav": (CAV(random_state=1), SGDClassifier(alpha=0.01, random_state=1)),
    "mean": (MeanDifference(), NearestCentroid()),
}


@pytest.mark.filterwarnings("ignore:self.within_class_std_dev_")
@pytest.mark.parametrize("width", [5, 300])
@pytest.mark.parametrize("kind", PAIRS)
def test_equals_scikit_learn(loops, kind, width):
    X, y, _ = loops
    X = np.maximum(X @ np.random.default_rng(0).normal(size=(64, width)) / 4, -0.5)
    ours, theirs = PAIRS[kind]
    score, null_scores, p_value = permutation_test_score(
        theirs, X, y, n_permutations=12, random_state=7
    )
    result = permutation_test(ours, X, y, n_permutations=12, random_state=7, n_jobs=2)
    assert (result.score, result.p_value) == (score, p_value)
    assert np.array_equal(result.null_scores, null_scores)
    assert not hasattr(ours, "classes_")


def started(X, y, count):
    test = PermutationTest(MeanDifference(), lambda: Gram(X), y, folds=5, random_state=3)
    test.extend_to(count)
    return test


def test_only_starved_tests_get_more_permutations(loops):
    X, y, _ = loops
    real, noise = started(X, y, 10), started(np.random.default_rng(0).normal(size=X.shape), y, 10)
    q_values = corrected([real, noise], level=0.05, cap=1000)
    # As the smaller of two p-values, it passes once 2 / (n + 1) <= 0.05.
    assert (len(real.null_scores), len(noise.null_scores)) == (40, 10)
    assert q_values == pytest.approx([2 / 41, noise.p_value])
    assert real.null_scores == started(X, y, 40).null_scores


def test_permutations_stop_at_the_cap(loops):
    test = started(*loops[:2], 10)
    assert corrected([test], level=0.001, cap=25) == pytest.approx([1 / 26])


def test_groups_stop_a_patient_from_passing_for_a_concept():
    patients, naive, grouped = np.repeat(np.arange(12), 5), [], []
    for seed in range(10):
        random = np.random.default_rng(seed)
        X = random.normal(size=(12, 20))[patients] + 0.1 * random.normal(size=(60, 20))
        order = random.permutation(60)
        data = MeanDifference(), X[order], patients[order] % 2
        naive.append(permutation_test(*data, n_permutations=19).p_value)
        grouped.append(permutation_test(*data, n_permutations=19, groups=patients[order]).p_value)
    assert np.mean(np.array(naive) <= 0.05) >= 0.8  # the trap is real
    assert np.mean(np.array(grouped) <= 0.05) <= 0.2


@pytest.mark.parametrize("groups", [np.arange(60) // 2, np.arange(60) % 30], ids=["pure", "pairs"])
def test_a_real_concept_is_found_with_groups(groups):
    y = np.repeat([1, 0], 30)
    X = np.random.default_rng(0).normal(size=(60, 3)) + 3 * y[:, None]
    assert permutation_test(CAR(), X, y, groups=groups, n_permutations=19).p_value == 0.05


def test_groups_are_shuffled_whole_or_within():
    groups, labels = np.array([0, 0, 1, 1, 1, 2, 2]), np.array([1, 1, 0, 0, 0, 1, 0])
    random = np.random.RandomState(0)
    seen = {"".join(map(str, shuffle_by_group(labels, groups, random))) for _ in range(50)}
    assert seen == {"1100010", "1100001", "0011110", "0011101"}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n_permutations": 0}, "at least 1"),
        ({"cv": 100}, "100 examples a side"),
        ({"groups": [1, 2]}, "one id for each"),
        ({"groups": np.arange(150) % 3}, "5 groups a side"),
        ({"groups": [None, *range(149)]}, "1 examples have no group"),
    ],
)
def test_bad_input(loops, options, message):
    with pytest.raises(CarscopeError, match=message):
        permutation_test(CAR(), *loops[:2], **options)


def stopping_early(probe, X, y, count, seed=3, **options):
    test = PermutationTest(
        probe, lambda: Gram(X), y, folds=5, random_state=seed, stop_above=0.05, **options
    )
    test.extend_to(count)
    return test


@pytest.mark.parametrize("signal", [0, 0.15, 0.3, 1])
def test_stopping_early_gives_the_p_value_that_scikit_learns_scores_give(signal):
    y = np.tile([0, 1], 40)
    X = np.random.default_rng(1).normal(size=(80, 6)) + signal * y[:, None]
    score, null, p_value = permutation_test_score(SVC(), X, y, n_permutations=60, random_state=3)
    test, matches = stopping_early(CAR(), X, y, 60), np.flatnonzero(null >= score)
    assert test.score == score
    if len(matches) < 10:
        assert (test.count, test.p_value) == (60, p_value)
    else:  # Besag and Clifford's
        assert (test.count, test.p_value) == (matches[9] + 1, 10 / (matches[9] + 1))
    assert (test.p_value <= 0.05) == (p_value <= 0.05)


def test_a_clear_concept_takes_about_one_fit_a_permutation():
    class Counting(MeanDifference):
        def _predict_folds(self, gram, folds, each=map):
            fits.append(len(folds))
            return super()._predict_folds(gram, folds, each)

    y, fits = np.tile([0, 1], 100), []
    X = np.random.default_rng(0).normal(size=(200, 3)) + 10 * y[:, None]
    assert stopping_early(Counting(), X, y, 100).p_value == 1 / 101
    assert sum(fits) == 5 + 100 + 3 * 4  # the real labels, first folds, and three leaders


def test_stopping_early_keeps_the_error_rate():
    y, groups = np.repeat([0, 1], 20), np.tile(np.arange(20), 2)
    options = {"groups": groups, "balanced": True}
    p_values = np.array(
        [
            stopping_early(MeanDifference(), X, y, 39, seed, **options).p_value
            for seed, X in enumerate(np.random.default_rng(0).normal(size=(200, 40, 3)))
        ]
    )
    for level in (0.05, 0.25, 0.5):
        assert binomtest(np.sum(p_values <= level), 200, level, "greater").pvalue > 0.01

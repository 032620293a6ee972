"""Permutation tests of a probe's accuracy, and their correction for many tests."""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Any

import numpy as np
from joblib import effective_n_jobs
from sklearn.base import clone
from sklearn.model_selection import StratifiedGroupKFold, StratifiedKFold
from sklearn.utils import check_random_state
from threadpoolctl import ThreadpoolController

from carscope.errors import InputError, require_count
from carscope.probes.fast.gram import Gram
from carscope.probes.probe import Probe
from carscope.stats.estimates import q_values_of
from carscope.stats.folds import Fold
from carscope.util.arrays import Array, as_numpy

AT_ONCE = 200  # permutations whose folds are held together


@dataclass(frozen=True)
class PermutationResult:
    score: float
    null_scores: Array = field(repr=False)
    p_value: float


def permutation_test(
    probe: Probe,
    X: Any,
    y: Any,
    *,
    n_permutations: int = 100,
    cv: int = 5,
    groups: Any = None,
    random_state: Any = 0,
    n_jobs: int = 1,
) -> PermutationResult:
    """Test whether a probe finds the concept better than it finds shuffled labels.

    Without ``groups``, the scores are those of scikit-learn's ``permutation_test_score`` for the
    same ``random_state``; a CAV with more features than examples matches it on float64 values.
    Pass an untuned probe: tuning on these examples biases the p-value.

    Parameters
    ----------
    probe : CAR, CAV or MeanDifference. It is not changed.
    X, y : activations (examples, features), and 1 where the concept is present.
    cv : the number of stratified folds.
    groups : one id an example, such as a patient. A group stays on one side of every fold. Groups
        with one label exchange it as wholes; a group with both has them shuffled within it.
    n_jobs : threads, or -1 for one a core. The result does not depend on it.

    Returns
    -------
    ``score``, the mean accuracy over folds; ``null_scores``, the same for each permutation; and
    ``p_value``, which is at least ``1 / (n_permutations + 1)``. A small p-value says that the layer
    encodes the concept, not that the model's predictions depend on it.

    Examples
    --------
    >>> import carscope
    >>> X, y = [[-1]] * 20 + [[1]] * 20, [0] * 20 + [1] * 20
    >>> carscope.permutation_test(carscope.CAR(), X, y, n_permutations=19)
    PermutationResult(score=1.0, p_value=0.05)
    """
    if not isinstance(probe, Probe):
        raise InputError(
            f"permutation_test takes a CAR, CAV or MeanDifference, not {probe!r}. For other "
            "estimators, use sklearn.model_selection.permutation_test_score."
        )
    require_count("n_permutations", n_permutations)
    if n_jobs != -1:
        require_count("n_jobs", n_jobs)
    probe = clone(probe)
    examples, has_concept = probe._check_training_data(X, y)
    test = PermutationTest(
        probe,
        cache(partial(Gram, examples)),
        has_concept,
        folds=cv,
        groups=groups,
        random_state=random_state,
    )
    test.extend_to(n_permutations, n_jobs=n_jobs)
    return PermutationResult(test.score, np.array(test.null_scores), test.p_value)


class PermutationTest:
    """A test that can take more permutations later, as if it had run them all at once.

    It asks for its ``gram`` each time, so that hundreds of tests need not hold one each.
    """

    def __init__(
        self,
        probe: Probe,
        gram: Callable[[], Gram],
        has_concept: Array,
        *,
        folds: int,
        random_state: Any,
        groups: Any = None,
        splitter: Any = None,
    ) -> None:
        require_count("cv", folds, least=2)
        self._has_concept = has_concept
        self._groups = None if groups is None else _group_codes(groups, len(has_concept))
        _check_enough(has_concept, self._groups, folds)
        stratified = StratifiedKFold(folds) if groups is None else StratifiedGroupKFold(folds)
        self._splitter, self._balanced = splitter or stratified, splitter is not None
        self._probe, self._gram = probe, gram
        self._random = check_random_state(random_state)
        self.score = self._scores([has_concept])[0]
        self.null_scores: list[float] = []

    @property
    def p_value(self) -> float:
        return (sum(null >= self.score for null in self.null_scores) + 1) / (
            len(self.null_scores) + 1
        )

    @property
    def at_floor(self) -> bool:
        """Whether no permutation has matched the score, so that more could lower the p-value."""
        return max(self.null_scores) < self.score

    def extend_to(self, n_permutations: int, *, n_jobs: int = 1) -> None:
        shuffled = [self._shuffle() for _ in range(n_permutations - len(self.null_scores))]
        with _mapper(n_jobs) as each:
            for start in range(0, len(shuffled), AT_ONCE):
                self.null_scores += self._scores(shuffled[start : start + AT_ONCE], each)

    def _shuffle(self) -> Array:
        if self._groups is None:
            return self._has_concept[self._random.permutation(len(self._has_concept))]
        return shuffle_by_group(self._has_concept, self._groups, self._random)

    def _scores(self, labellings: Sequence[Array], each: Any = map) -> list[float]:
        folds = [
            [
                Fold(train, y[train], test)
                for train, test in self._splitter.split(y, y, self._groups)
            ]
            for y in labellings
        ]
        # Whole groups can leave a fold with one side only.
        two_sided = [fold for own in folds for fold in own if np.ptp(fold.has_concept)]
        guesses = iter(self._probe._predict_folds(self._gram(), two_sided, each))
        return [self._score(y, own, guesses) for y, own in zip(labellings, folds, strict=True)]

    def _score(self, labels: Array, folds: Sequence[Fold], guesses: Iterator[Array]) -> float:
        accuracies, correct = [], np.empty(len(labels), dtype=bool)
        for _, seen, test in folds:
            correct[test] = (next(guesses) if np.ptp(seen) else seen[0]) == labels[test]
            accuracies.append(np.mean(correct[test]))
        if self._balanced:
            # Shuffled groups of unequal size leave one side larger, and so easy to guess.
            return float(correct[labels == 0].mean() + correct[labels == 1].mean()) / 2
        return float(np.mean(accuracies))


def shuffle_by_group(labels: Array, groups: Array, random: np.random.RandomState) -> Array:
    share = np.bincount(groups, weights=labels) / np.bincount(groups)
    uniform = (share == 0) | (share == 1)
    share[uniform] = random.permutation(share[uniform])
    shuffled = share[groups].astype(labels.dtype)
    for group in np.flatnonzero(~uniform):
        shuffled[groups == group] = random.permutation(labels[groups == group])
    return shuffled


def corrected(
    tests: Sequence[PermutationTest],
    *,
    level: float,
    cap: int,
    n_jobs: int = 1,
    families: Sequence[str] = (),
) -> Array:
    """Benjamini-Hochberg q-values for tests that have run. ``families`` are their concepts.

    A test that fails only because its p-value cannot go lower gets twice the permutations, until
    it passes, is matched by a permutation, or reaches ``cap``.
    """
    while True:
        q_values = q_values_of(np.array([test.p_value for test in tests]), families)
        starved = [
            test
            for test, q_value in zip(tests, q_values, strict=True)
            if q_value > level and test.at_floor and len(test.null_scores) < cap
        ]
        if not starved:
            return q_values
        for test in starved:
            test.extend_to(min(2 * len(test.null_scores), cap), n_jobs=n_jobs)


def _group_codes(groups: Any, examples: int) -> Array:
    import pandas as pd

    ids = np.asarray(as_numpy(groups), dtype=object)
    if ids.shape != (examples,):
        raise InputError(f"groups has shape {ids.shape}. Give one id for each of {examples} rows.")
    codes, _ = pd.factorize(ids)
    if missing := np.count_nonzero(codes < 0):
        raise InputError(f"{missing} examples have no group. Give each an id, its own if need be.")
    return codes


def _check_enough(has_concept: Array, groups: Array | None, folds: int) -> None:
    fewest = np.bincount(has_concept, minlength=2).min()
    if fewest < folds:
        raise InputError(
            f"{folds}-fold cross-validation needs {folds} examples a side, and one side has "
            f"{fewest}. Add examples or lower cv."
        )
    if groups is None:
        return
    fewest = min(len(np.unique(groups[has_concept == side])) for side in (0, 1))
    if fewest < folds:
        raise InputError(
            f"{folds}-fold cross-validation needs {folds} groups a side, and one side has "
            f"{fewest}. Add groups or lower cv."
        )


@cache
def _thread_pools() -> ThreadpoolController:
    return ThreadpoolController()  # finding them takes as long as a small test


@contextmanager
def _mapper(n_jobs: int) -> Iterator[Any]:
    """``map`` on threads: the solvers release the GIL, and threads cannot outlive a killed run."""
    pool = ThreadPoolExecutor(min(effective_n_jobs(n_jobs), os.cpu_count() or 1))
    try:
        # The matrices are too small for BLAS threads to help.
        with _thread_pools().limit(limits=1, user_api="blas"):
            yield map if n_jobs == 1 else pool.map
    finally:
        pool.shutdown(cancel_futures=True)

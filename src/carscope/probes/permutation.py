"""Permutation tests of a probe's accuracy, and their correction for many tests."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Any

import numpy as np
from joblib import effective_n_jobs
from sklearn.base import clone
from sklearn.model_selection import StratifiedGroupKFold, StratifiedKFold
from sklearn.utils import check_random_state

from carscope.errors import InputError, require_count
from carscope.probes.fast.gram import Gram
from carscope.probes.probe import Probe
from carscope.stats.estimates import q_values_of
from carscope.stats.folds import Fold, assign_folds, splits
from carscope.util.arrays import Array, as_numpy
from carscope.util.threads import threaded_map

AT_ONCE = 200  # permutations whose folds are held together
MATCHES = 10  # permutations that reach the score end a test early (Besag and Clifford, 1991)
CLEAR = 0.65  # a score that shuffled labels seldom reach
LEADERS = 3  # permutations, best in their first fold, that are finished to estimate the best score


@dataclass(frozen=True)
class PermutationResult:
    """A probe's cross-validated accuracy, the same for each shuffling, and the p-value."""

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
    test.extend_to(n_permutations, n_jobs=effective_n_jobs(n_jobs))
    return PermutationResult(test.score, np.array(test.null_scores), test.p_value)


class Labelling:
    """Real or shuffled labels, scored a fold at a time. With ``balanced``, sides count equally."""

    def __init__(self, labels: Array, folds: Iterable[tuple[Array, Array]], balanced: bool) -> None:
        self._labels, self._splits, self._balanced = labels, list(folds), balanced
        self._correct = np.ones(len(labels), dtype=bool)  # until its fold shows otherwise
        self._done = 0

    @property
    def finished(self) -> bool:
        return self._done == len(self._splits)

    def next_folds(self, most: int | None = None) -> list[Fold]:
        return [Fold(a, self._labels[a], b) for a, b in self._splits[self._done :][:most]]

    def record(self, guesses: Array) -> None:
        """Take the predictions for the next fold."""
        test = self._splits[self._done][1]
        self._correct[test] = guesses == self._labels[test]
        self._done += 1

    @property
    def best_score(self) -> float:
        """The score if every fold that is left were right. Once none is left, the score."""
        correct, labels = self._correct, self._labels
        if self._balanced:
            # Shuffled groups of unequal size leave one side larger, and so easy to guess.
            return float(correct[labels == 0].mean() + correct[labels == 1].mean()) / 2
        return float(np.mean([correct[test].sum() / len(test) for _, test in self._splits]))

    @property
    def first_score(self) -> float:
        """The score in the first fold alone."""
        test = self._splits[0][1]
        correct, labels = self._correct[test], self._labels[test]
        if self._balanced:
            return float(np.mean([correct[labels == side].mean() for side in np.unique(labels)]))
        return float(correct.mean())


Step = tuple[Labelling, Fold]


class PermutationTest:
    """A test that can take more permutations later, as if it had run them all at once.

    It asks for its ``gram`` each time, so that hundreds of tests need not hold one each. With
    ``balanced``, groups are dealt out by ``assign_folds`` and the score is balanced accuracy.

    With ``stop_above``, a level, it does only the work that can change its outcome at that level.
    A permutation is dropped at the fold after which it cannot reach the score, which leaves the
    p-value as it is. The test ends once so many have reached it that p is above the level.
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
        balanced: bool = False,
        stop_above: float | None = None,
    ) -> None:
        require_count("cv", folds, least=2)
        self._has_concept = has_concept
        self._groups = None if groups is None else _group_codes(groups, len(has_concept))
        _check_enough(has_concept, self._groups, folds)
        self._splitter = (StratifiedKFold if groups is None else StratifiedGroupKFold)(folds)
        self._folds, self._balanced = folds, balanced
        self._probe, self._gram = probe, gram
        self._random = check_random_state(random_state)
        self._stop_above, self._stopped = stop_above, False
        self._score_in_full([real := self._labelling(has_concept)])
        self.score = real.best_score
        self.count, self._matches = 0, 0  # permutations, and those that reach the score
        self.null_scores: list[float] = []  # of those that were scored in every fold
        self._first_scores: list[float] = []

    @property
    def p_value(self) -> float:
        if self._stopped:
            return self._matches / self.count
        return (self._matches + 1) / (self.count + 1)

    @property
    def at_floor(self) -> bool:
        """Whether no permutation has matched the score, so that more could lower the p-value."""
        return not self._matches

    @property
    def null_mean(self) -> float:
        """The mean score by chance: of first folds if any were dropped, as the best go on."""
        whole = len(self.null_scores) == self.count
        return float(np.mean(self.null_scores if whole else self._first_scores))

    def extend_to(self, n_permutations: int, *, n_jobs: int = 1) -> None:
        enough = n_permutations + 1
        if self._stop_above is not None:
            enough = max(MATCHES, int(self._stop_above * (n_permutations + 1)) + 1)
        with threaded_map(n_jobs) as each:
            while self.count < n_permutations and not self._stopped:
                size = min(n_permutations - self.count, AT_ONCE, self._likely_needed(enough))
                shuffled = [self._labelling(self._shuffle()) for _ in range(size)]
                if self._stop_above is None:
                    self._score_in_full(shuffled, each)
                else:
                    self._score_while_open(shuffled, each)
                for labelling in shuffled:
                    self._add(labelling)
                    if self._matches == enough:
                        self._stopped = True
                        break

    def _likely_needed(self, enough: int) -> int:
        """How many permutations to fit together, so that few are wasted if the test ends."""
        if self._matches:
            return -(-(enough - self._matches) * self.count // self._matches)
        return AT_ONCE if self.count or self.score >= CLEAR else 2 * enough

    def _add(self, labelling: Labelling) -> None:
        self.count += 1
        self._first_scores.append(labelling.first_score)
        if labelling.finished:
            self.null_scores.append(labelling.best_score)
            self._matches += self.null_scores[-1] >= self.score

    def _shuffle(self) -> Array:
        if self._groups is None:
            return self._has_concept[self._random.permutation(len(self._has_concept))]
        return shuffle_by_group(self._has_concept, self._groups, self._random)

    def _labelling(self, labels: Array) -> Labelling:
        if self._balanced and self._groups is not None:
            return Labelling(labels, splits(assign_folds(labels, self._groups, self._folds)), True)
        return Labelling(labels, self._splitter.split(labels, labels, self._groups), False)

    def _score_in_full(self, labellings: Sequence[Labelling], each: Any = map) -> None:
        self._predict(_steps(labellings), each)

    def _score_while_open(self, labellings: Sequence[Labelling], each: Any) -> None:
        self._predict(_steps(labellings, 1), each)
        leaders = sorted(labellings, key=lambda labelling: -labelling.first_score)[:LEADERS]
        steps, going = _steps(leaders), [rival for rival in labellings if rival not in leaders]
        while steps := steps + _steps([r for r in going if r.best_score >= self.score], 1):
            self._predict(steps, each)
            steps = []

    def _predict(self, steps: Sequence[Step], each: Any) -> None:
        # Whole groups can leave a fold with one side only.
        two_sided = [fold for _, fold in steps if np.ptp(fold.has_concept)]
        guesses = iter(self._probe._predict_folds(self._gram(), two_sided, each))
        for labelling, (_, seen, _) in steps:
            labelling.record(next(guesses) if np.ptp(seen) else seen[0])


def _steps(labellings: Iterable[Labelling], most: int | None = None) -> list[Step]:
    return [(labelling, fold) for labelling in labellings for fold in labelling.next_folds(most)]


def shuffle_by_group(labels: Array, groups: Array, random: np.random.RandomState) -> Array:
    sizes = np.bincount(groups)
    share = np.bincount(groups, weights=labels) / sizes
    uniform = (share == 0) | (share == 1)
    share[uniform] = random.permutation(share[uniform])
    shuffled = share[groups].astype(labels.dtype)
    if not uniform.all():
        order, ends = np.argsort(groups, kind="stable"), np.cumsum(sizes)
        within = labels[order]
        for start, end in np.column_stack([ends - sizes, ends])[~uniform].tolist():
            random.shuffle(within[start:end])
        shuffled[order] = np.where(uniform[groups[order]], shuffled[order], within)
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
            if q_value > level and test.at_floor and test.count < cap
        ]
        if not starved:
            return q_values
        for test in starved:
            test.extend_to(min(2 * test.count, cap), n_jobs=n_jobs)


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
    counts = {"examples": np.bincount(has_concept, minlength=2).min()}
    if groups is not None:
        counts["groups"] = min(len(np.unique(groups[has_concept == side])) for side in (0, 1))
    for unit, fewest in counts.items():
        if fewest < folds:
            raise InputError(
                f"{folds}-fold cross-validation needs {folds} {unit} a side, and one side has "
                f"{fewest}. Add {unit} or lower cv."
            )

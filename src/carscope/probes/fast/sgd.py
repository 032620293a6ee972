"""Calling scikit-learn's SGD loop directly, as ``fit``'s checks take as long as a small fit."""

from contextlib import suppress
from copy import copy
from functools import cache

import numpy as np
from sklearn.linear_model import SGDClassifier

from carscope.util.arrays import Array


def solve(solver: SGDClassifier, examples: Array, has_concept: Array) -> tuple[Array, float]:
    """The weights and intercept that the unfitted ``solver`` would find. It is not changed."""
    own = copy(solver)
    own.random_state = copy(solver.random_state)  # or the order of the folds would matter
    return (_directly if _can_go_directly() else _through_fit)(own, examples, has_concept)


def _through_fit(solver: SGDClassifier, examples: Array, has_concept: Array) -> tuple[Array, float]:
    solver.fit(examples, has_concept)
    return solver.coef_[0], solver.intercept_[0]


def _directly(solver: SGDClassifier, examples: Array, has_concept: Array) -> tuple[Array, float]:
    from sklearn.linear_model._stochastic_gradient import fit_binary

    (count, width), dtype = examples.shape, examples.dtype
    solver.classes_, solver.t_ = np.arange(2), 1.0
    solver.coef_, solver.intercept_ = np.zeros(width, dtype), np.zeros(1, dtype)
    solver._loss_function_ = solver._get_loss_function(solver.loss)
    settings = solver.alpha, solver.learning_rate, solver.max_iter, 1.0, 1.0, np.ones(count, dtype)
    found = fit_binary(solver, 1, examples, has_concept, *settings, None, solver.random_state)
    return found[0], found[1]


@cache
def _can_go_directly() -> bool:
    """That interface is private, so it is used only while it gives exactly what ``fit`` does."""
    points = np.random.default_rng(0).normal(size=(30, 3)).astype(np.float32)
    problem = points, (points[:, 0] > points[:, 1] ** 2).astype(int)
    with suppress(Exception):
        found = [way(SGDClassifier(random_state=0), *problem) for way in (_directly, _through_fit)]
        return all(map(np.array_equal, *found))
    return False

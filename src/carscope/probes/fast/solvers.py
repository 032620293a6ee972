"""Calling scikit-learn's solvers directly, as ``fit``'s checks take longer than a small fit.

There is no public way to skip those checks, so this uses private names, and only while they give
exactly what the public estimators do.
"""

from contextlib import suppress
from copy import copy
from functools import cache
from typing import Any

import numpy as np
from sklearn.linear_model import SGDClassifier
from sklearn.svm import SVC

from carscope.util.arrays import Array

Solution = tuple[Array, Array, float]  # the support vectors' rows, their weights, the intercept


def fit_svc(matrix: Array, has_concept: Array, C: float, max_iter: int = -1) -> Solution:
    fitted = SVC(kernel="precomputed", C=C, max_iter=max_iter).fit(matrix, has_concept)
    return fitted.support_, fitted.dual_coef_[0], fitted.intercept_[0]


def solve_svc(matrix: Array, has_concept: Array, C: float) -> Solution:
    """Do as ``fit_svc``, for a finite float64 kernel matrix with examples on both sides."""
    return (_libsvm_directly if can_go_directly() else fit_svc)(matrix, has_concept, C)


def solve_sgd(solver: SGDClassifier, examples: Array, has_concept: Array) -> tuple[Array, float]:
    """Return the weights and intercept that the unfitted ``solver`` would find, and leave it so."""
    solver = copy(solver)
    solver.random_state = copy(solver.random_state)  # or the order of the folds would matter
    return (_sgd_directly if can_go_directly() else _fit_sgd)(solver, examples, has_concept)


@cache
def can_go_directly() -> bool:
    points = np.random.default_rng(0).normal(size=(30, 3))
    sides, matrix = (points[:, 0] > points[:, 1] ** 2).astype(int), np.exp(points @ points.T / 9)

    def answers(svc: Any, sgd: Any) -> list[Any]:
        solver = SGDClassifier(random_state=0)
        return [*svc(matrix, sides, 2.0), *sgd(solver, points.astype(np.float32), sides)]

    with suppress(Exception):
        direct = answers(_libsvm_directly, _sgd_directly)
        return all(map(np.array_equal, direct, answers(fit_svc, _fit_sgd)))
    return False


def _libsvm_directly(matrix: Array, has_concept: Array, C: float) -> Solution:
    from sklearn.svm import _libsvm

    _libsvm.set_verbosity_wrap(0)
    fitted = _libsvm.fit(matrix, has_concept.astype(np.float64), kernel="precomputed", C=C)
    return fitted[0], -fitted[3][0], -fitted[4][0]


def _fit_sgd(solver: SGDClassifier, examples: Array, has_concept: Array) -> tuple[Array, float]:
    solver.fit(examples, has_concept)
    return solver.coef_[0], solver.intercept_[0]


def _sgd_directly(solver: SGDClassifier, examples: Array, sides: Array) -> tuple[Array, float]:
    from sklearn.linear_model._stochastic_gradient import fit_binary

    (count, width), dtype = examples.shape, examples.dtype
    solver.classes_, solver.t_ = np.arange(2), 1.0
    solver.coef_, solver.intercept_ = np.zeros(width, dtype), np.zeros(1, dtype)
    solver._loss_function_ = solver._get_loss_function(solver.loss)
    settings = solver.alpha, solver.learning_rate, solver.max_iter, 1.0, 1.0, np.ones(count, dtype)
    return fit_binary(solver, 1, examples, sides, *settings, None, solver.random_state)[:2]

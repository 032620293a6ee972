"""Calling libsvm directly, as ``SVC``'s input checks take as long as a small fit."""

from contextlib import suppress
from functools import cache
from typing import NamedTuple

import numpy as np
from sklearn.svm import SVC

from carscope.util.arrays import Array


class Solution(NamedTuple):
    support: Array
    weights: Array
    intercept: float


def solve(matrix: Array, has_concept: Array, C: float) -> Solution:
    """``matrix`` is finite and float64, and both sides have examples."""
    return (_directly if _can_go_directly() else _through_svc)(matrix, has_concept, C)


def _through_svc(matrix: Array, has_concept: Array, C: float) -> Solution:
    fitted = SVC(kernel="precomputed", C=C).fit(matrix, has_concept)
    return Solution(fitted.support_, fitted.dual_coef_[0], fitted.intercept_[0])


def _directly(matrix: Array, has_concept: Array, C: float) -> Solution:
    from sklearn.svm import _libsvm

    _libsvm.set_verbosity_wrap(0)
    found = _libsvm.fit(matrix, has_concept.astype(np.float64), kernel="precomputed", C=C)
    return Solution(found[0], -found[3][0], -found[4][0])


@cache
def _can_go_directly() -> bool:
    """That interface is private, so it is used only while it gives exactly what SVC does."""
    points = np.random.default_rng(0).normal(size=(30, 3))
    problem = np.exp(points @ points.T / 9), (points[:, 0] > points[:, 1] ** 2).astype(int), 2.0
    with suppress(Exception):
        pairs = zip(_directly(*problem), _through_svc(*problem), strict=True)
        return all(np.array_equal(np.asarray(a), np.asarray(b)) for a, b in pairs)
    return False

"""Permutation tests, prediction and the density's width, against scikit-learn and Optuna."""

from collections.abc import Callable
from typing import Any

import numpy as np
import optuna
from contest import Contest, require
from materials import SIDES, Materials
from sklearn.linear_model import SGDClassifier
from sklearn.metrics.pairwise import euclidean_distances, rbf_kernel
from sklearn.model_selection import permutation_test_score
from sklearn.svm import SVC

import carscope

RIVALS = {
    "CAR": (carscope.CAR(), SVC()),
    "CAV": (carscope.CAV(), SGDClassifier(alpha=0.01, random_state=0)),
}


def permutations(kind: str, layer: str, size: str, count: int, timed: int) -> Contest:
    """The baseline runs ``timed`` of the ``count`` permutations, and its time is scaled."""
    probe, rival = RIVALS[kind]

    def examples(materials: Materials) -> Any:
        return materials[layer] if layer == "wide" else materials[layer][0]

    def ours(materials: Materials) -> Callable[[], Any]:
        X = examples(materials)

        def test() -> list[float]:
            result = carscope.permutation_test(probe, X, SIDES, n_permutations=count)
            return [result.score, *result.null_scores]

        return test

    def baseline(materials: Materials) -> Callable[[], Any]:
        # On float32, SGD rounds its way to other scores. It is no faster.
        X = examples(materials).astype(float) if layer == "conv1" else examples(materials)
        return lambda: np.hstack(permutation_test_score(rival, X, SIDES, n_permutations=timed)[:2])

    return Contest(
        f"{kind} permutation test, 400 x {size}, {count} permutations",
        ours,
        baseline,
        lambda a, b: require(np.array_equal(a[: len(b)], b), "same scores"),
        repeats=2 if layer == "wide" else 3,
        scale=(count + 1) / (timed + 1),
    )


def predicting(classifier: Any) -> Callable[[Materials], Callable[[], Any]]:
    def side(materials: Materials) -> Callable[[], Any]:
        fitted, X = classifier.fit(materials["conv1"][0], SIDES), materials["conv1 test"]
        return lambda: fitted.predict(X)

    return side


def plain_width(X: Any, y: Any, kernel: Callable[[float], Any]) -> float:
    """1,000 TPE trials on the leave-one-out accuracy of the density's sign."""
    distances = euclidean_distances(X.astype(float), squared=True)
    nearest = np.median(np.where(distances > 0, distances, np.inf).min(axis=1))

    def objective(trial: optuna.Trial) -> float:
        matrix = kernel(trial.suggest_float("gamma", 1 / distances.max(), 1 / nearest, log=True))
        np.fill_diagonal(matrix, 0)
        means = [
            matrix[:, y == side].sum(axis=1) / (sum(y == side) - (y == side)) for side in (0, 1)
        ]
        return float(np.mean((means[1] > means[0]) == y))

    optuna.logging.set_verbosity(optuna.logging.WARNING)
    study = optuna.create_study(direction="maximize", sampler=optuna.samplers.TPESampler(seed=0))
    study.optimize(objective, n_trials=1000)
    return study.best_params["gamma"]


def tuning(width: Callable[[Any], Callable[[], float]]) -> Callable[[Materials], Any]:
    """Only the search is timed. Its answer is scored afterwards, on the test split."""

    def side(materials: Materials) -> Callable[[], Any]:
        searches = [width(X) for X in materials["conv1"]]
        return lambda: (materials, [search() for search in searches])

    return side


def our_width(X: Any) -> Callable[[], float]:
    region = carscope.CAR().fit(X, SIDES)
    return lambda: region.tune_density().density_gamma_


def their_width(X: Any) -> Callable[[], float]:
    return lambda: plain_width(X, SIDES, lambda gamma: rbf_kernel(X, gamma=gamma))


def held_out(ours: Any, theirs: Any) -> str:
    materials = ours[0]
    test, truth = materials["conv1 test"].astype(float), materials["truth"][60_000:].T
    distances = [euclidean_distances(test, X, squared=True) for X in materials["conv1"]]
    mine, other = (
        np.mean(
            [
                (np.exp(-gamma * squared) @ (2 * SIDES - 1) > 0) == has
                for gamma, squared, has in zip(gammas, distances, truth, strict=True)
            ]
        )
        for _, gammas in (ours, theirs)
    )
    return require(mine > other - 0.005, f"held-out accuracy {mine:.4f} against {other:.4f}")


CONTESTS = {
    "car": permutations("CAR", "conv1", "2,304", 100, 100),
    "car-wide": permutations("CAR", "wide", "50,000", 25, 2),
    "cav": permutations("CAV", "conv1", "2,304", 100, 100),
    "car-narrow": permutations("CAR", "lin2", "5", 100, 100),
    "cav-narrow": permutations("CAV", "lin2", "5", 100, 100),
    "predict": Contest(
        "Predict 10,000 x 2,304",
        predicting(carscope.CAR()),
        predicting(SVC()),
        lambda a, b: require(np.array_equal(a, b), "same predictions"),
        repeats=5,
    ),
    "width": Contest(
        "Density width, 4 concepts, 400 x 2,304",
        tuning(our_width),
        tuning(their_width),
        held_out,
    ),
}

"""Tuning the width of a concept density."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import optuna
import pandas as pd

from carscope.probes.kernels import Kernel
from carscope.util.arrays import Array


def tune_width(
    squared_distances: Array, has_concept: Array, default: Kernel, *, n_trials: int, seed: int
) -> pd.DataFrame:
    """Search for gamma, starting from the default. Columns: trial, gamma, accuracy, chosen."""
    low, high = _search_range(squared_distances, default.gamma)

    def objective(trial: optuna.Trial) -> float:
        kernel = replace(default, gamma=trial.suggest_float("gamma", low, high, log=True))
        return leave_one_out_accuracy(kernel(squared_distances), has_concept)

    tried = maximise(objective, {"gamma": default.gamma}, n_trials, seed)
    trials = pd.DataFrame(
        [(trial.number, trial.params["gamma"], trial.value) for trial in tried],
        columns=["trial", "gamma", "accuracy"],
    )
    # Of equally accurate widths, the widest gives the smoothest gradients.
    best = trials.sort_values(["accuracy", "gamma"], ascending=[False, True]).index[0]
    return trials.assign(chosen=trials.index == best)


def leave_one_out_accuracy(kernel_matrix: Array, has_concept: Array) -> float:
    """Balanced accuracy of the density's sign, with each example's own vote removed."""
    sides = np.stack([~has_concept, has_concept], axis=1).astype(float)
    totals = kernel_matrix.copy()
    np.fill_diagonal(totals, 0)
    means = totals @ sides / np.maximum(sides.sum(axis=0) - sides, 1)
    inside = means[:, 1] > means[:, 0]
    return float((inside[has_concept].mean() + (~inside[~has_concept]).mean()) / 2)


def _search_range(squared_distances: Array, default: float) -> tuple[float, float]:
    """From a kernel as wide as the whole set, to one that reaches only nearest neighbours."""
    farthest = float(squared_distances.max())
    if farthest == 0:
        return default, default
    # Copies of one example are apart by rounding error alone.
    distinct = np.where(squared_distances > 1e-12 * farthest, squared_distances, np.inf)
    nearest = float(np.median(distinct.min(axis=1)))
    return min(1 / farthest, default), max(1 / nearest, default)


def maximise(
    objective: Callable[[optuna.Trial], float], first: dict[str, Any], n_trials: int, seed: int
) -> list[optuna.trial.FrozenTrial]:
    """Run Optuna's TPE search from the ``first`` settings, without a log line for each trial."""
    verbosity, sampler = optuna.logging.get_verbosity(), optuna.samplers.TPESampler(seed=seed)
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    try:
        study = optuna.create_study(direction="maximize", sampler=sampler)
        study.enqueue_trial(first)
        study.optimize(objective, n_trials=n_trials)
        return study.trials
    finally:
        optuna.logging.set_verbosity(verbosity)

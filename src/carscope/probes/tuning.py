"""Choosing a probe's settings with Optuna, on a validation part of its examples (Appendix A)."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import optuna
import pandas as pd
from sklearn import config_context
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning

from carscope.concepts.sets import ConceptSet
from carscope.probes.car import CAR, BoundedCAR
from carscope.probes.density_width import maximise
from carscope.probes.fast.gram import Gram
from carscope.probes.kernels import FORMULAS
from carscope.probes.linear import CAV, LOSSES
from carscope.probes.probe import Probe
from carscope.stats.folds import assign_folds
from carscope.util.arrays import Array

RANGE, ALPHAS = (1e-3, 1e3), (1e-6, 1e2)  # for C and for gamma's multiple; for a CAV
PARTS, VALIDATION_PARTS = 10, (1, 4, 7)
SETTINGS = ["kernel", "C", "gamma_multiple", "alpha", "loss"]


@contextmanager
def convergence() -> Iterator[list[warnings.WarningMessage]]:
    """Collect the warnings of solvers that stop at their bound."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("ignore")
        warnings.simplefilter("always", ConvergenceWarning)
        yield caught


def tune(
    default: Probe, gram: Gram, rows: Array, drawn: ConceptSet, *, n_trials: int, seed: int
) -> tuple[Probe, pd.DataFrame]:
    """Search on ``rows`` of a set. Return the best probe, unfitted, and a table of the trials.

    Ties go to the default.
    """
    rows = np.random.default_rng(seed).permutation(rows)
    has_concept = drawn.has_concept[rows]
    held = np.isin(assign_folds(has_concept, drawn.groups[rows], PARTS), VALIDATION_PARTS)
    tunable = isinstance(default, CAR | CAV)
    if not tunable or len(set(has_concept[held])) < 2 or len(set(has_concept[~held])) < 2:
        return default, pd.DataFrame()
    width = default._gamma(gram, rows) if isinstance(default, CAR) else 0.0

    def objective(trial: optuna.Trial) -> float:
        settings = default.get_params() | _suggest(trial, default, width)
        trial.set_user_attr("settings", settings)
        probe = BoundedCAR(**settings) if isinstance(default, CAR) else CAV(**settings)
        with convergence() as unfinished, config_context(skip_parameter_validation=True):
            try:
                predict = probe._fold_predictor(gram)
                correct = predict(rows[~held], has_concept[~held], rows[held]) == has_concept[held]
            except ValueError:  # the solver overflowed
                correct = None
        trial.set_user_attr("converged", correct is not None and not unfinished)
        if correct is None:
            return 0.0
        return float(np.mean([correct[has_concept[held] == side].mean() for side in (0, 1)]))

    with warnings.catch_warnings(action="ignore"):  # of a default outside the range
        tried = maximise(objective, default.get_params() | {"gamma_multiple": 1.0}, n_trials, seed)
    trials = pd.DataFrame(
        {"trial": t.number, **t.params, "accuracy": t.value, "converged": t.user_attrs["converged"]}
        for t in tried
    ).reindex(columns=["trial", *SETTINGS, "accuracy", "converged"])
    best = int(trials["accuracy"].where(trials["converged"], -1).idxmax())
    chosen = clone(default).set_params(**tried[best].user_attrs["settings"]) if best else default
    return chosen, trials.assign(chosen=trials.index == best)


def _suggest(trial: optuna.Trial, default: Probe, width: float) -> dict[str, Any]:
    if isinstance(default, CAV):
        return {
            "alpha": trial.suggest_float("alpha", *ALPHAS, log=True),
            "loss": trial.suggest_categorical("loss", LOSSES),
        }
    return {
        "kernel": trial.suggest_categorical("kernel", list(FORMULAS)),
        "C": trial.suggest_float("C", *RANGE, log=True),
        "gamma": width * trial.suggest_float("gamma_multiple", *RANGE, log=True),
    }

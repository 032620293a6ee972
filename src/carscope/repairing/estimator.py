"""Refitting a clone of a scikit-learn estimator, on edited or reweighted rows."""

import copy
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import has_fit_parameter

from carscope.adapters.predictor import Predictor
from carscope.errors import user_code
from carscope.model.activations import read
from carscope.model.tap import Network
from carscope.repairing.design import FOLDS, SPARED, RepairDesign
from carscope.repairing.validation import validated
from carscope.util import progress
from carscope.util.arrays import Array
from carscope.util.seeds import derive_seed


def can_refit(model: Any) -> bool:
    return all(hasattr(model, name) for name in ("fit", "get_params", "classes_"))


def refit_estimator(
    network: Network, design: RepairDesign, bound: float, seed: int
) -> tuple[Network, pd.DataFrame]:
    """The refitted model, and how each way of balancing the rows did in validation, best first."""
    rows, inputs, records = design.fitting, design.dataset.inputs, []
    takes_weights = _weights_argument(network.module.model)
    for method in ["reweighted", "subsampled"] if takes_weights else ["resampled", "subsampled"]:
        logits = np.empty((len(rows), len(design.dataset.classes)))
        for fold in progress.track(range(FOLDS), "folds"):
            held = design.folds[rows] == fold
            fitted = _fitted(network, design, rows[~held], method, seed)
            logits[held] = read(fitted, inputs.take(rows[held]), [])[1]
        records.append({"method": method, **validated(design, logits, rows, bound)._asdict()})
    trials = pd.DataFrame(records).sort_values("score", kind="stable")
    return _fitted(network, design, rows, trials["method"].iloc[0], seed), trials


def _fitted(network: Network, design: RepairDesign, rows: Array, method: str, seed: int) -> Network:
    predictor: Predictor = copy.copy(network.module)  # type: ignore[assignment]
    inputs, rows = design.dataset.inputs, rows[design.classes[rows] >= 0]
    weights, options = design.weights(rows), {}
    random = np.random.default_rng(derive_seed(seed, "estimator"))
    if method == "reweighted":
        options[_weights_argument(predictor.model)] = weights * len(rows)
    elif method == "resampled":
        rows = np.repeat(
            rows, np.rint(weights / np.quantile(weights, 1 - SPARED)).clip(1, 50).astype(int)
        )
    else:
        rows = design.subsample(rows, random)
    assert inputs.sources[0].raw
    given = inputs.sources[0].raw.collate([*map(inputs.raw, rows)]).given
    assert given
    with user_code(
        "Refitting a clone of the model", "It must be one that sklearn.clone and fit can remake"
    ):
        model = clone(predictor.model)
        unseeded = [
            k for k, v in model.get_params().items() if k.endswith("random_state") and v is None
        ]
        model.set_params(**dict.fromkeys(unseeded, seed % 2**31))
        labels = np.asarray(predictor.model.classes_)[design.classes[rows]]
        model.fit(predictor.prepared(given.examples), labels, **options)
    predictor.model = model
    return replace(network, module=predictor)


def _weights_argument(model: Any) -> str:
    """What ``fit`` calls the rows' weights, if it takes them."""
    if isinstance(model, Pipeline):
        name, last = model.steps[-1]
        return f"{name}__{inner}" if (inner := _weights_argument(last)) else ""
    return "sample_weight" if has_fit_parameter(model, "sample_weight") else ""

"""Stores an audit, probes, scans and repairs in the working folder. The data is simulated.

The second release runs this file. ``expected.pickle`` has what that release read from its results.
"""

import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from sklearn.linear_model import LogisticRegression

import carscope

# The label follows "size". "flag" leaks it, and both models lean on that.
_random = np.random.default_rng(0)
LABELS = _random.integers(2, size=600)
TABLE = pd.DataFrame(
    {
        "size": 3 * LABELS - 1.5 + _random.normal(size=600),
        "flag": np.where(_random.random(600) < 0.8, LABELS, 1 - LABELS).astype(float),
    }
)
ROWS = torch.tensor(TABLE.to_numpy("f"))
QUICK = {"concepts.size": 30, "concepts.repeats": 1, "density.trials": 2}


def network():
    model = torch.nn.Sequential(torch.nn.Linear(2, 2), torch.nn.Linear(2, 2))
    weights = [[1.0, 0.0], [0.0, 1.0]], [[0.0, 0.0], [1.5, 4.0]]
    for layer, weight, bias in zip(model, weights, ([0.0, 0.0], [0.0, -2.0]), strict=True):
        layer.weight.data, layer.bias.data = torch.tensor(weight), torch.tensor(bias)
    return model


def store():
    has_flag = TABLE["flag"].to_numpy() == 1
    options = {"layers": ["0"], "studies": ["accuracy"], "params": QUICK}
    audit = carscope.audit(network(), ROWS, LABELS, concepts={"flag": has_flag}, **options)
    probes = [audit.probe("0", "flag", kind) for kind in ("car", "cav", "mean")]
    probes += [
        kind().fit(ROWS.numpy(), has_flag)
        for kind in (carscope.CAR, carscope.CAV, carscope.MeanDifference)
    ]
    Path("probes.pickle").write_bytes(pickle.dumps(probes))
    results = {"audit": audit}
    for name, model, inputs, column in [
        ("estimator", LogisticRegression().fit(TABLE, LABELS), TABLE, "flag"),
        ("network", network(), ROWS, 1),
    ]:
        concepts = {"flag": carscope.edits.column(column, absent=0.0, present=1.0)}
        results[f"scan-{name}"] = carscope.scan(model, inputs, LABELS, params={"scan.edits": 1000})
        results[f"repair-{name}"] = carscope.repair(model, inputs, LABELS, concepts=concepts)
    for name, result in results.items():
        result.save(name)
    expected = {
        "tables": {name: result.tables for name, result in results.items()},
        "metrics": {name: result.metrics for name, result in results.items()},
        "decisions": [probe.decision_function(ROWS.numpy()) for probe in probes],
        "density": probes[0].density(ROWS.numpy()),
        "inside": audit.predict(network(), ROWS),
        "estimator": results["repair-estimator"].model.predict_proba(TABLE),
        "network": results["repair-network"].model(ROWS).detach().numpy(),
    }
    for name, examples in {"estimator": [TABLE.iloc[0]], "network": ROWS[:1]}.items():
        scan, repair = carscope.load(f"scan-{name}"), results[f"repair-{name}"]
        edits = {n: concept.add for n, concept in scan.suspects.items() if concept.add}
        edited = {n: np.asarray(add(examples[0]), float) for n, add in edits.items()}
        expected[f"scan-{name}"] = scan.findings, scan.members, edited
        expected[f"repair-{name}"] = repair.passed, repair.before, repair.after
    Path("expected.pickle").write_bytes(pickle.dumps(expected))


if __name__ == "__main__":
    store()

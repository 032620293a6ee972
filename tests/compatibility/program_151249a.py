"""A program written against commit 151249a. It must run unchanged on every later release.

``store`` uses every public name, argument and flag, and leaves its results in the working folder.
``open`` reads such a folder, whichever release wrote it. The data is simulated.
"""

import json
import os
import pickle
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import safetensors.torch
import torch
from torch import nn

import carscope

COMMAND = [sys.executable, "-P", "-m", "carscope"]
QUICK = {
    "concepts.size": 30,
    "concepts.repeats": 1,
    "density.trials": 2,
    "attribution.examples": 4,
    "significance.permutations": 3,
    "significance.max_permutations": 3,
}
SETTINGS = [word for item in QUICK.items() for word in ("--set", "{}={}".format(*item))]
X = torch.from_numpy(np.random.default_rng(0).normal(size=(120, 4))).float()
LABELS, HIGH, GROUPS = (X[:, 0] > 0).long(), (X[:, 1] > 0).numpy(), np.arange(120) // 2


def network():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 2))


def digits_network(weights):
    """As a user rebuilds the digits case's network from its saved weights."""
    model = nn.Sequential()
    for name, before, after in [("conv1", 1, 16), ("conv2", 16, 32)]:
        block = nn.Conv2d(before, after, 3, padding=1), nn.MaxPool2d(2), nn.ReLU()
        model.add_module(name, nn.Sequential(*block))
    for name, before, after in [("lin1", 128, 10), ("lin2", 10, 5), ("head", 5, 10)]:
        model.add_module(name, nn.Sequential(nn.Flatten(), nn.Linear(before, after)))
    model.load_state_dict(safetensors.torch.load_file(weights))
    return model


def cli(*words, status=0):
    done = subprocess.run([*COMMAND, *words], capture_output=True, text=True)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout + done.stderr


def use_the_library():
    model = network()
    hidden = carscope.activations(
        model=model, inputs=X, layers=["1"], batch_size=64, pooling="none"
    )["1"]
    car = carscope.CAR(kernel="rbf", C=2.0, gamma="median", degree=3, coef0=0.0).fit(
        X=hidden, y=HIGH
    )
    cav = carscope.CAV(alpha=0.01, loss="hinge", max_iter=500, tol=1e-3, random_state=1)
    probes = [car.tune_density(n_trials=3, random_state=0), cav.fit(hidden, HIGH)]
    probes.append(carscope.MeanDifference().fit(hidden, HIGH))
    test = carscope.permutation_test(
        probe=car, X=hidden, y=HIGH, n_permutations=9, cv=3, groups=GROUPS, random_state=0, n_jobs=1
    )
    assert (test.score > 0.7, len(test.null_scores), test.p_value) == (True, 9, 0.1)
    assert len(carscope.tcar(probe=car, X=hidden, labels=LABELS)) == 2
    where = {"model": model, "inputs": X, "layer": "1", "batch_size": 64, "pooling": "none"}
    assert len(carscope.tcav(probe=cav, labels=LABELS, output="logit", **where)) == 2
    maps = carscope.attribute(
        probe=car, method="gradient_shap", baseline=0.0, n_steps=4, random_state=0, **where
    )
    assert maps.shape == X.shape
    table = carscope.layers(model=model, inputs=X, preprocess=None, sequence_first=False)
    assert list(table["layer"]) == ["0", "1", "2"]
    try:
        carscope.load(folder="nowhere")
    except carscope.CarscopeError:
        pass
    else:
        raise AssertionError("A missing folder must be an error.")

    pairs = carscope.Concept(
        positives=X + torch.eye(4)[2], negatives=X, groups=GROUPS, labels=LABELS, paired=True
    )
    result = carscope.audit(
        model=model,
        inputs=X,
        labels=LABELS,
        concepts={"high": HIGH, "shift": pairs},
        layers=["1"],
        pooling="auto",
        groups=GROUPS,
        classes=["no", "yes"],
        preprocess=lambda rows: rows,
        task="classification",
        returns="logits",
        output=None,
        sequence_first=False,
        studies=None,
        params=QUICK,
        seed=0,
        name="frozen",
    )
    assert result.save(folder="python").name == "report.html"
    assert set(result.verdicts["verdict"]) <= {"used", "not_used", "cannot_tell"}
    return {
        "pickled": [*probes, test, pairs],
        "hidden": hidden,
        "decisions": [probe.decision_function(X=hidden) for probe in probes],
        "density": car.density(X=hidden),
        "inside": result.predict(model=model, inputs=X, layer="1", kind="car", preprocess=None),
    }


def use_the_command_line():
    assert carscope.__version__ in cli("--version")
    cli("init", "project")
    assert "hidden2" in cli("layers", "project/audit.yaml")
    cli("audit", "project/audit.yaml", "--study", "usage", *SETTINGS, "--out", "spec")
    cli("fetch", "digits", "--out", "raw")
    cli("fetch", "digits", "--data", "raw", "--out", "copy")
    Path("params.yaml").write_text("train: {epochs: 2}\nlayers: lin2\n")
    own = ["--data", "copy", "--profile", "quick", "--params", "params.yaml", *SETTINGS]
    cli("run", "digits", *own, "--study", "accuracy", "--out", "case")
    assert "results" in cli("cache", "info")
    cli("cache", "prune", "--days", "30")
    # With no servers set, these get as far as asking for them.
    deploy = [
        "deploy",
        "digits",
        *own,
        "--study",
        "all",
        "--name",
        "n",
        "--wait",
        "1m",
        "--webhook",
        "none",
    ]
    for words in [
        [*deploy, "--cron", "0 2 * * *", "--timezone", "UTC"],
        [*deploy, "--interval", "1d"],
        [*deploy, "--no-schedule"],
        ["worker", "--pool", "gpu", "--name", "w", "--limit", "2", "--allow-cpu"],
    ]:
        assert "CARSCOPE_STORE" in cli(*words, status=2)
    with subprocess.Popen(
        [*COMMAND, "ui", "--no-browser"], stdout=subprocess.PIPE, text=True
    ) as ui:
        assert any("Ctrl-C" in line for line in ui.stdout)
        ui.send_signal(signal.SIGINT)


def open_what_was_stored():
    saved = pickle.loads(Path("library.pickle").read_bytes())
    *probes, test, pairs = saved["pickled"]
    for probe, decisions in zip(probes, saved["decisions"], strict=True):
        np.testing.assert_allclose(probe.decision_function(saved["hidden"]), decisions)
        assert probe.score(saved["hidden"], HIGH) > 0.7
    np.testing.assert_allclose(probes[0].density(saved["hidden"]), saved["density"])
    assert test.p_value == 0.1
    again = carscope.audit(network(), X, concepts={"c": pairs}, studies=["usage"], params=QUICK)
    assert len(again.verdicts) == 1

    for folder in ("python", "spec", "case"):
        run = carscope.load(folder).manifest["mlflow_run_id"]
        for result in map(carscope.load, [folder] + [f"runs:/{run}"] * bool(run)):
            assert result.metrics == json.loads(Path(folder, "metrics.json").read_text())
            assert set(result.tables) == {path.stem for path in Path(folder, "tables").iterdir()}
            assert len(result.concepts) + len(result.scores) + len(result.verdicts) > 0
            assert all(note in str(result) for note in result.notes)
    result = carscope.load("python")
    assert result.predict(network(), X).equals(saved["inside"])
    assert result.probe(layer="1", concept="high", kind="cav").coef_.shape == (1, 8)
    assert (
        len(carscope.load("spec").predict("project/audit.yaml", "project/starter/wine.csv")) == 178
    )
    model = digits_network("case/weights.safetensors")
    assert carscope.load("case").predict(model, torch.zeros(3, 1, 8, 8)).shape == (3, 4)
    assert "Inputs that differ" in cli("compare", "spec", "python", "--all")


if __name__ == "__main__":
    os.environ["CARSCOPE_HOME"] = str(Path("home").absolute())
    if sys.argv[1] == "store":
        Path("library.pickle").write_bytes(pickle.dumps(use_the_library()))
        use_the_command_line()
    open_what_was_stored()

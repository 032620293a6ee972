"""Layers that stay on disk give the same answers, within the memory budget."""

import gc
import os
import shutil
import subprocess
import sys
from collections import namedtuple

import numpy as np
import pytest
import safetensors.numpy
import torch
from audits import audit, fitted_rows, rows
from runs import run_here
from sklearn.linear_model import SGDClassifier
from sklearn.neighbors import NearestCentroid
from sklearn.svm import SVC
from torch import nn

import carscope
from carscope.errors import InputError
from carscope.models.pytorch import TorchModel
from carscope.probes.fast import shared_products
from carscope.storage import probe_format
from carscope.storage.disk import DiskStore
from carscope.tasks import extract
from carscope.tasks.stored.files import load_shards
from support import ROOT

SMALL = {"layers": "conv1", "train.epochs": 1, "concepts.repeats": 1, "density.trials": 1}


def wide_model():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(4, 17_000), nn.ReLU(), nn.Linear(17_000, 3))


def stored(tmp_path, *arrays):
    store = DiskStore(tmp_path)
    ref = store.put("key", {f"m/{number}.npy": array for number, array in enumerate(arrays)})
    return load_shards(store, [ref], "m")


def test_stored_rows_index_as_an_array_does(tmp_path):
    random = np.random.default_rng(0)
    whole = random.normal(size=(30, 7)).astype(np.float32)
    matrix = stored(tmp_path, whole[:8], whole[8:9], whole[9:])
    for index in (
        np.arange(30),
        random.integers(30, size=50),
        whole[:, 0] > 0,
        slice(5, 12),
        np.arange(0),
    ):
        assert np.array_equal(matrix[index], whole[index])
        assert np.array_equal(matrix[index][:, 2:5], whole[index][:, 2:5])
    assert np.ones(30) @ matrix == pytest.approx(whole.sum(axis=0), abs=1e-5)


def test_streamed_probes_are_a_safetensors_file(tmp_path):
    whole = np.arange(12, dtype=np.float32).reshape(4, 3)
    plain = {
        "flags": np.array([True, False, True]),
        "turned": np.eye(2, 3).T,
        "index": np.arange(3, dtype=np.int32),
    }
    file = probe_format.streamed(plain | {"examples": stored(tmp_path, whole)[::-1]})
    content = b"".join(file.chunks())
    assert len(content) == file.size
    for name, array in safetensors.numpy.load(content).items():
        assert np.array_equal(array, (plain | {"examples": whole[::-1]})[name])


@pytest.mark.parametrize("count", [1, 8], ids=["each set's own products", "shared products"])
def test_a_wide_layer_gives_scikit_learns_and_captums_answers(count, monkeypatch):
    monkeypatch.setattr(shared_products, "TILE", 32)
    monkeypatch.setattr(extract, "SHARD_BYTES", 3e6)
    model, inputs = wide_model(), rows(80, 4)
    marks = inputs @ rows(4, count, seed=1) > 0
    concepts = {f"c{n}": marks[:, n].numpy() for n in range(count)}
    studies = ["accuracy", "global", "significance", "attribution"]
    params = {"attribution.concepts": "c0", "attribution.examples": "all"}
    result = audit(
        model, inputs, concepts=concepts, layers="1", pooling="none", studies=studies, params=params
    )
    assert ("inner products 1" in [task["name"] for task in result.manifest["tasks"]]) == (
        count > 1
    )

    hidden = carscope.activations(model, inputs, "1")["1"].astype(np.float64)
    X, y = hidden[fitted_rows(result, "c0")], result.probe("1", "c0").has_concept_
    cav = result.probe("1", "c0", "cav")
    assert result.probe("1", "c0").decision_function(hidden) == pytest.approx(
        SVC().fit(X, y).decision_function(hidden), abs=2e-3
    )
    theirs = SGDClassifier(alpha=0.01, random_state=cav.random_state).fit(X, y).coef_
    assert cav.coef_ == pytest.approx(theirs, abs=1e-3 * abs(theirs).max())
    assert np.array_equal(
        result.probe("1", "c0", "mean").predict(hidden), NearestCentroid().fit(X, y).predict(hidden)
    )

    maps = carscope.attribute(
        result.probe("1", "c0"), model, inputs, layer="1", baseline=inputs.mean(dim=0), n_steps=20
    )
    assert list(result.tables["attribution_features"]["size"]) == pytest.approx(
        abs(maps).mean(axis=0), rel=1e-3
    )
    predicted = model(inputs).argmax(dim=1)
    scores = result.tables["global"].query("concept == 'c0'")
    assert list(scores["tcav"]) == pytest.approx(
        list(carscope.tcav(cav, model, inputs, predicted, layer="1"))
    )


def test_a_stopped_extraction_goes_on_from_its_last_shard(tmp_path, monkeypatch):
    monkeypatch.setattr(extract, "SHARD_BYTES", 256 * 4 * 128)
    straight = run_here(tmp_path / "straight", "digits", ["accuracy"], settings=SMALL)
    run, sizes, stops = TorchModel.run, [], [KeyboardInterrupt]

    def counting(network, inputs, layers, **options):
        if len(inputs) > 2:
            if len(sizes) == 3 and stops:
                raise stops.pop()
            sizes.append(len(inputs))
        return run(network, inputs, layers, **options)

    monkeypatch.setattr(TorchModel, "run", counting)
    with pytest.raises(KeyboardInterrupt):
        run_here(tmp_path, "digits", ["accuracy"], settings=SMALL)
    resumed = run_here(tmp_path, "digits", ["accuracy"], settings=SMALL)
    assert (
        sum(sizes) == resumed.tables["concept_sets"].query("role == 'fit'")["row"].nunique() + 531
    )
    assert resumed.manifest["files"] == straight.manifest["files"]


def test_too_little_disk_is_refused_before_training(tmp_path, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda path: namedtuple("Usage", "free")(50e6))
    monkeypatch.setattr("carscope.paper.training.train", None)
    with pytest.raises(
        InputError, match=r"needs about \d+ MB of disk, and 50 MB is free.*CARSCOPE_HOME"
    ):
        run_here(tmp_path, "digits", ["accuracy"], settings=SMALL)


def test_an_audit_leaves_no_activations_to_the_garbage_collector():
    gc.collect()
    gc.set_debug(gc.DEBUG_SAVEALL)
    try:
        audit(wide_model(), rows(80, 4), layers="1", pooling="none", studies=["attribution"])
        gc.collect()
        held = [o for o in gc.get_referents(*gc.garbage) if type(o) in (torch.Tensor, np.ndarray)]
    finally:
        gc.set_debug(0)
        gc.garbage.clear()
    assert [array.shape for array in held if array.shape[1:] == (17_000,)] == []


PROGRAM = """
import re, warnings, torch, carscope
from torch import nn
warnings.simplefilter("ignore")
torch.manual_seed(0)
model = nn.Sequential(nn.Linear(4, 460_800), nn.ReLU(), nn.Linear(460_800, 2))
inputs = torch.randn(1200, 4)
concepts = {str(n): (inputs[:, n] > 0).numpy() for n in range(2)}
params = {"memory_gb": 2, "examples": "all", "concepts.size": 40, "concepts.repeats": 1,
    "density.trials": 2, "significance.permutations": 3, "significance.max_permutations": 3,
    "attribution.examples": 1, "attribution.steps": 4}
result = carscope.audit(model, inputs, concepts=concepts, layers="1", params=params)
assert set(result.tables["usage"]["layer"]) == {"1"}
assert any("no controls, as it needs memory_gb" in note for note in result.notes)
# Not ru_maxrss, which starts from the parent's.
peak = re.search("VmHWM:(.*)kB", open("/proc/self/status").read())[1]
print(result.metrics["accuracy/car/1"], peak)
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_layer_larger_than_the_budget_stays_inside_it():
    # 1,200 x 460,800 values are 2.2 GB.
    as_a_user = {name: value for name, value in os.environ.items() if "MALLOC" not in name}
    words = [sys.executable, "-c", PROGRAM]
    accuracy, kilobytes = subprocess.check_output(words, cwd=ROOT, env=as_a_user).split()
    assert float(accuracy) > 0.85
    assert int(kilobytes) * 1024 < 2e9

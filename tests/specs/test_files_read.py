"""A stored result holds only while every file that its model read is unchanged."""

import json
import sys

import numpy as np
import onnx
import onnxruntime
import pytest
import safetensors.torch
import torch
from late_reads import MODEL, READERS, write_spec
from onnx import helper, numpy_helper

from carscope.config.memory import Budget
from carscope.flows.audit import run_audit
from carscope.flows.spec_plan import plan_from_spec
from carscope.models.identity import content_digest
from carscope.specs.schema import read_spec
from carscope.storage.disk import DiskStore
from carscope.tasks.runtime.caching import Run
from carscope.util.file_reads import recording
from carscope.util.model_files import files_of_model

WRAPPED = """
import pathlib, onnxruntime, torch

class Wrapper(torch.nn.Linear):
    def forward(self, x):
        return torch.from_numpy(self.session.run(None, {"X": x.detach().numpy()})[0])

def build():
    model = Wrapper(2, 2)
    model.session = onnxruntime.InferenceSession(pathlib.Path(__file__).with_name("m.onnx"))
    return model
"""


def planned(path, **chosen):
    sys.modules.pop("net", None)
    return plan_from_spec(read_spec(path), path, chosen, ["verdicts"], [])[0]


def rare_logit(path, store):
    """The stored output for the one row that makes the model read, and whether it was cached."""
    with recording(path.parent):
        run = Run(store, "cpu", Budget(4))
        run_audit(run, planned(path))
    (task,) = (task for task in run.tasks if task["name"] == "activations (examples)")
    stored = store.get(task["key"])
    (shard,) = (name for name in stored.files if name.startswith("logits"))
    return store.read(stored, shard)[37, 1] - np.linspace(-1, 1, 80)[37], task["status"]


@pytest.mark.parametrize("how", READERS)
def test_a_file_that_is_first_read_at_one_row(tmp_path, how):
    path, store = write_spec(tmp_path / "a", "{factory: 'net.py:build'}"), DiskStore(tmp_path)
    (path.parent / "net.py").write_text(MODEL % READERS[how])

    def set_gain(gain):
        (path.parent / "gain.json").write_text(json.dumps(gain))
        safetensors.torch.save_file({"gain": torch.tensor(gain)}, path.parent / "gain.safetensors")

    set_gain(0.0)
    assert rare_logit(path, store) == (pytest.approx(0, abs=1e-6), "computed")
    key, path = planned(path).model.digest, path.parent.rename(tmp_path / "moved") / path.name
    assert rare_logit(path, store) == (pytest.approx(0, abs=1e-6), "cached")
    set_gain(3.0)
    (path.parent / "tuned").touch()
    assert planned(path).model.digest == key  # no trial pass reaches that row
    assert rare_logit(path, store) == (pytest.approx(3), "computed")
    assert rare_logit(path, store) == (pytest.approx(3), "cached")


def save_onnx(folder, weight, location="m.onnx.data"):
    ends = [helper.make_tensor_value_info(n, onnx.TensorProto.FLOAT, [None, 2]) for n in "XY"]
    weights = numpy_helper.from_array(np.array([[0, weight], [0, 2]], "float32"), "W")
    node = helper.make_node("MatMul", ["X", "W"], ["Y"])
    graph = helper.make_graph([node], "g", ends[:1], ends[1:], [weights])
    model = helper.make_model(graph, ir_version=9, opset_imports=[helper.make_opsetid("", 17)])
    (folder / location).unlink(missing_ok=True)
    options = {"save_as_external_data": True, "location": location, "size_threshold": 0}
    onnx.save(model, folder / "m.onnx", **options)


@pytest.mark.parametrize("model", ["{saved: m.onnx}", "{factory: 'net.py:build'}"])
def test_an_onnx_models_external_weights_are_in_its_key(tmp_path, model):
    path, keys = write_spec(tmp_path, model), []
    (tmp_path / "net.py").write_text(WRAPPED)
    for weight in (0, 4, 0):
        save_onnx(tmp_path, weight)
        keys.append(planned(path).model.digest)
    assert keys[0] == keys[2] != keys[1]


@pytest.mark.parametrize("location", ["w", "é" * 100 + ".bin"])
def test_a_sessions_digest_has_its_external_weights(tmp_path, monkeypatch, location):
    monkeypatch.chdir(tmp_path)
    digests = []
    for weight in (0, 4):
        save_onnx(tmp_path, weight, location)
        digests.append(content_digest(onnxruntime.InferenceSession("m.onnx")))
    assert digests[0] != digests[1]
    assert files_of_model(tmp_path / "m.onnx") == [tmp_path / "m.onnx", tmp_path / location]


@pytest.mark.parametrize("model", ["{saved: m.onnx}", "{factory: 'net.py:build'}"])
def test_the_digests_of_a_model_do_not_follow_the_seed_or_the_examples(tmp_path, model):
    path = write_spec(tmp_path, model)
    save_onnx(tmp_path, 1)
    (tmp_path / "net.py").write_text(MODEL % "1.0")
    first, *others = (
        planned(path, seed=seed, examples=count).about["digests"]
        for seed, count in ((0, 40), (1, 40), (0, 80))
    )
    for other in others:
        assert [name for name in first if first[name] != other[name]] == ["examples"]


def test_the_digest_of_a_models_code_follows_its_code(tmp_path):
    path, digests = write_spec(tmp_path, "{factory: 'net.py:build'}"), set()
    for gain in ("1.0", "2.0"):
        (tmp_path / "net.py").write_text(MODEL % gain)
        digests.add(planned(path).about["digests"]["model_code"])
    assert len(digests) == 2

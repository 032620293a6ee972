"""Whatever shapes a spec's model is in its key. Each plan is made in a new process."""

import os
import py_compile
import subprocess
import sys

import numpy as np
import pytest
from forking import forked_python

from carscope import CarscopeError
from carscope.specs.models import build_model
from carscope.specs.paths import SpecFolder
from carscope.specs.schema import ModelSpec
from carscope.storage.output_folder import check_no_clash

CODE = """
import json, os, pathlib, torch
import helper

class Capped(torch.nn.Linear):
    def forward(self, x):
        return super().forward(x.clamp(max=min(self.cap(), helper.CAP, self.limits["x"])))

def build():
    model = Capped(2, 2)
    text = pathlib.Path(__file__).with_name("cap.json").read_text()
    model.cap, model.limits = json.loads(text)["cap"].__float__, {"x": float(os.environ["CAP"])}
    return model
"""
PLAN = """
import pathlib, sys
from carscope.flows.spec_plan import plan_from_spec
from carscope.specs.schema import read_spec
path = pathlib.Path("audit.yaml")
plan = plan_from_spec(read_spec(path), path, {}, ["verdicts"], [])[0]
print(plan.model.digest, sys.modules["helper"].CAP)
"""


def test_a_file_a_variable_and_a_helper_that_only_some_rows_reach(tmp_path):
    np.savez(tmp_path / "x.npz", x=np.random.default_rng(0).random((60, 2)), c=np.arange(60) % 2)
    spec = "model: {factory: 'net.py:build'}\ndata: {series: x.npz}\nconcepts: {c: {column: c}}"
    files = {
        "audit.yaml": spec,
        "net.py": CODE,
        "helper.py": "CAP = 9.0",
        "cap.json": '{"cap": 9.0}',
    }
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    py_compile.compile(helper := tmp_path / "helper.py")

    def planned(cap="9", python=None):
        words = [python or forked_python(), "-P", "-c", PLAN]
        return subprocess.check_output(
            words, cwd=tmp_path, env=os.environ | {"CAP": cap}, text=True
        ).split()

    first = planned(python=sys.executable)  # forks share their addresses and their hash seed
    assert planned() == first != planned("3")
    (tmp_path / "cap.json").write_text('{"cap": 3.0}')
    assert planned() != first
    before = helper.stat()
    helper.write_text("CAP = 3.0")
    os.utime(helper, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert planned()[1] == "3.0"


@pytest.mark.filterwarnings("ignore:The default weight init")
def test_googlenet_with_a_users_weights_is_refused_until_the_spec_says_how_it_was_trained(tmp_path):
    import safetensors.torch
    import torchvision

    arguments = {"num_classes": 2, "aux_logits": False, "init_weights": False}
    safetensors.torch.save_file(
        torchvision.models.googlenet(**arguments).state_dict(), tmp_path / "w.safetensors"
    )

    def built(**said):
        spec = ModelSpec(
            torchvision="googlenet", weights="w.safetensors", arguments=arguments | said
        )
        return build_model(spec, SpecFolder(tmp_path))[0].module

    with pytest.raises(CarscopeError, match=r"Set model\.arguments\.transform_input"):
        built()
    for value in (True, False):
        assert built(transform_input=value).transform_input is value


def test_a_clash_in_the_output_folder_is_found_before_the_run(tmp_path):
    (tmp_path / "weights.safetensors").write_text("mine")
    check_no_clash(tmp_path, ["accuracy"], trains=False)
    with pytest.raises(CarscopeError, match=r"weights.safetensors was not written by a run"):
        check_no_clash(tmp_path, ["accuracy"], trains=True)

from argparse import Namespace
from pathlib import Path

import pytest
import safetensors.torch
import torch
from audits import mlp
from torch import nn

from carscope.errors import InputError
from carscope.specs.weights import load_into

STATE = {name: value + 1 for name, value in mlp().state_dict().items()}


def under(prefix, state=STATE):
    return {prefix + name: value for name, value in state.items()}


def loaded(path, saved, allow_pickle=False):
    if isinstance(saved, bytes):
        path.write_bytes(saved)
    else:
        torch.save(saved, path)
    model = mlp()
    load_into(model, path, "w", allow_pickle)
    return all(torch.equal(value, STATE[name]) for name, value in model.state_dict().items())


@pytest.mark.parametrize(
    "saved",
    [
        safetensors.torch.save(STATE),
        STATE,
        under("module."),
        under("_orig_mod.module."),
        {"model_state_dict": STATE, "epoch": 3, "optimizer": {"state": {}}},
        {
            "state_dict": under("model.") | {"loss.weight": torch.ones(3)},
            "hyper_parameters": Namespace(folder=Path("runs"), rate=0.1),
        },
    ],
    ids=["safetensors", "plain", "parallel", "compiled", "checkpoint", "lightning"],
)
def test_weights_however_they_were_saved(tmp_path, saved):
    assert loaded(tmp_path / "w.bin", saved)


@pytest.mark.parametrize(
    ("saved", "message"),
    [
        (mlp(5).state_dict(), r"4.weight is \(5, 8\) and should be \(3, 8\)"),
        (mlp()[:4].state_dict(), r"2 missing \(4.bias and 4.weight\)"),
        (mlp(3, nn.Linear(3, 3)).state_dict(), "2 not in the model"),
        (under("student.") | under("teacher."), "'student.' and 'teacher.'"),
        ({"a": STATE, "b": STATE}, "holds several"),
        (mlp(), "allow_pickle"),
        (safetensors.torch.save(STATE)[:-9], "damaged"),
        (b"<html>Sign in</html>", "is not a safetensors file"),
        (b"version https://git-lfs.github.com/spec/v1", "git lfs pull"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_weights_that_do_not_fit(tmp_path, saved, message):
    with pytest.raises(InputError, match=message):
        loaded(tmp_path / "w.pt", saved)


def test_a_checkpoints_objects_are_not_run(tmp_path):
    class Touches:
        def __reduce__(self):
            return Path.touch, (tmp_path / "touched",)

    for zipped in (True, False):
        saved = {"state_dict": STATE, "extra": Touches()}
        torch.save(saved, tmp_path / "w.pt", _use_new_zipfile_serialization=zipped)
        try:
            load_into(mlp(), tmp_path / "w.pt", "w", False)
        except InputError:
            assert not (tmp_path / "touched").exists()
    assert not (tmp_path / "touched").exists()


def test_a_whole_model_loads_only_when_asked(tmp_path):
    model = mlp()
    model.load_state_dict(STATE)
    assert loaded(tmp_path / "w.pt", model, allow_pickle=True)


def test_tied_weights_need_be_saved_only_once(tmp_path):
    def tied():
        model = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2))
        model[1].weight = model[0].weight
        return model

    saved, model = tied(), tied()
    safetensors.torch.save_model(saved, tmp_path / "w")
    load_into(model, tmp_path / "w", "w", False)
    assert torch.equal(model[1].weight, saved[0].weight)

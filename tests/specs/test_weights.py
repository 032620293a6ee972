import io
import json
import zipfile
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


def exported(model, example, change=lambda members: members):
    """A pt2 file's bytes, after ``change`` to its members by their names below the top folder."""
    torch.export.save(torch.export.export(model, (example,)), saved := io.BytesIO())
    with zipfile.ZipFile(saved) as archive:
        members = {name.split("/", 1)[1]: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(changed := io.BytesIO(), "w") as archive:
        for name, data in change(members).items():
            archive.writestr(f"archive/{name}", data)
    return changed.getvalue()


def exported_mlp(change):
    model = mlp()
    model.load_state_dict(STATE)
    return exported(model, torch.ones(2, 4), change)


def pickled(value):
    torch.save(value, saved := io.BytesIO())
    return saved.getvalue()


CONFIG = "data/weights/model_weights_config.json"


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16])
def test_a_pt2_file_gives_what_pytorch_reads_from_it(tmp_path, dtype):
    def network():
        model = nn.Sequential(nn.Conv2d(3, 3, 2), nn.BatchNorm2d(3), nn.Conv2d(3, 3, 2))
        model.to(dtype, memory_format=torch.channels_last)
        model[2].weight = model[0].weight
        both = torch.randn(6, dtype=dtype)
        model[0].bias, model[2].bias = nn.Parameter(both[:3]), nn.Parameter(both[3:])
        model.register_buffer("nothing", torch.ones(0, 2))
        return model

    saved, model, example = network(), network(), torch.randn(2, 3, 5, 5, dtype=dtype)
    saved(example)
    (path := tmp_path / "w.pt2").write_bytes(exported(saved.eval(), example))
    load_into(model, path, "w", False)
    torch.testing.assert_close(model.state_dict(), saved.state_dict(), rtol=0, atol=0)
    theirs = torch.export.load(path).state_dict
    torch.testing.assert_close(model.state_dict(), theirs, rtol=0, atol=0)


def test_a_pt2_file_from_a_gpu_needs_none(tmp_path):
    def as_from_a_gpu(members):
        assert b'"cpu"' in members[CONFIG]
        return members | {CONFIG: members[CONFIG].replace(b'"cpu"', b'"cuda"')}

    assert loaded(tmp_path / "w.pt2", exported_mlp(as_from_a_gpu))


@pytest.mark.parametrize("name", ["data/weights/model.pt", "serialized_state_dict.pt"])
def test_a_pt2_file_with_one_state_dict_as_older_ones_have(tmp_path, name):
    assert loaded(tmp_path / "w.pt2", exported_mlp(lambda members: {name: pickled(STATE)}))


def test_a_pt2_files_objects_are_not_run(tmp_path):
    class Touches:
        def __reduce__(self):
            return Path.touch, (tmp_path / "touched",)

    def in_the_example(members):
        assert "data/sample_inputs/model.pt" in members
        return members | {"data/sample_inputs/model.pt": pickled((Touches(),))}

    def in_a_weight(members):
        config = json.loads(members[CONFIG])
        (entry := config["config"]["0.weight"])["use_pickle"] = True
        weight = f"data/weights/{entry['path_name']}"
        return members | {CONFIG: json.dumps(config), weight: pickled(Touches())}

    assert loaded(tmp_path / "w.pt2", exported_mlp(in_the_example))
    with pytest.raises(InputError, match="allow_pickle"):
        loaded(tmp_path / "w.pt2", exported_mlp(in_a_weight))
    assert not (tmp_path / "touched").exists()


def test_a_pt2_file_that_is_cut_short(tmp_path):
    def short_weight(members):
        return members | {"data/weights/weight_0": members["data/weights/weight_0"][:-4]}

    for damaged in (exported_mlp(short_weight), exported_mlp(dict)[:-200]):
        with pytest.raises(InputError, match="damaged"):
            loaded(tmp_path / "w.pt2", damaged)

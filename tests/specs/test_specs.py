"""Specs, from the file to an audit that is ready to run."""

import json
import shutil

import jsonschema
import numpy as np
import pandas as pd
import pytest
import torch
from audits import mlp, rows
from PIL import Image
from ruamel.yaml import YAML

from carscope.errors import InputError
from carscope.flows.spec_plan import plan_from_spec
from carscope.specs.schema import json_schema, read_spec
from support import ROOT

SPEC = """# café
model: {factory: model.py:build, classes: [no, yes, 007], arguments: {width: 8, bias: false}}
data: {table: t.csv}
layers: [1.10, 'relu#2']
concepts:
  Größe: {where: a > 0}
"""
MODELS = """
from torch import nn
from audits import mlp

def cnn(channels=3):
    return nn.Sequential(nn.Conv2d(channels, 4, 3), nn.AdaptiveAvgPool2d(1), nn.Flatten(), mlp(2))

def series():
    return nn.Sequential(nn.Conv1d(2, 4, 6), nn.Flatten(), mlp(2))

def words():
    return nn.Sequential(nn.EmbeddingBag(256, 4, padding_idx=0), mlp(2))

def as_bytes(texts):
    import torch
    return torch.tensor([[*text.encode().ljust(20, b"\\0")] for text in texts])

def coded(table):
    return table.assign(sex=table["sex"] == "f").astype(float)

def broken():
    return 1 / 0
"""


@pytest.fixture
def planned(tmp_path):
    (tmp_path / "nets.py").write_text(MODELS)

    def planned(model, data, concept, **more):
        spec = {"model": model, "data": data, "concepts": {"c": concept}, **more}
        (tmp_path / "s.yaml").write_text(json.dumps(spec))
        path = tmp_path / "s.yaml"
        return plan_from_spec(read_spec(path), path, {}, [], [])[0].audit

    return planned


def seen(audit, name):
    """What the model is given for the example of that name."""
    inputs = audit.dataset.inputs
    (row,) = [row for row in range(len(inputs)) if inputs.name(row) == name]
    return inputs.batch([row]).tensors()[0][0]


@pytest.mark.parametrize(
    "content",
    [
        SPEC.encode(),
        SPEC.encode("utf-8-sig"),
        SPEC.encode("utf-16"),
        SPEC.replace("\n", "\r\n").encode(),
        SPEC.replace("model:", "---\nModel:").replace("where", "WHERE").encode(),
    ],
)
def test_a_spec_reads_the_same_however_it_was_saved(tmp_path, content):
    (tmp_path / "s.yaml").write_bytes(content)
    spec = read_spec(tmp_path / "s.yaml")
    assert (spec.layers, spec.model.classes) == (["1.10", "relu#2"], ["no", "yes", "007"])
    assert spec.model.arguments == {"width": 8, "bias": False}
    assert spec.concepts["Größe"].where == "a > 0"


LAUGHS = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(9))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "'key: value'"),
        (SPEC.replace("concepts", "concept"), "Did you mean 'concepts'"),
        (SPEC.replace("where", "were"), "at concepts.Größe: .*Did you mean 'where'"),
        (SPEC.replace("classes", "preprocess: {sise: 3}, classes"), "Did you mean 'size'"),
        (SPEC.replace("data: {table: t.csv}", ""), "at data: It is missing"),
        (SPEC.replace("{table: t.csv}", "t.csv"), "at data: It must hold"),
        (SPEC.replace("factory", "timm: x, factory"), "exactly one of factory"),
        (SPEC + "  Größe: {column: b}", "Line 7 .* twice"),
        (SPEC + "pooling: avg", "at pooling: .*'masked_mean'"),
        (SPEC + "version: 2", "Upgrade carscope"),
        (SPEC + "\tseed: 1", "line 7.*indent with spaces"),
        (SPEC + "name: !!python/name:os.getcwd", "YAML tag"),
        ("a: " + "[" * 100_000, "nested over 20"),
        ("a: &a [*a]", "nested over 20"),
        (LAUGHS, "over 200,000 values"),
        ("#" * 2_000_001, "limit of 2 MB"),
    ],
    ids=lambda value: value[-24:],
)
def test_a_bad_spec_names_the_cause(tmp_path, text, message):
    (tmp_path / "s.yaml").write_text(text)
    with pytest.raises(InputError, match=message):
        read_spec(tmp_path / "s.yaml")


def test_the_published_schema_is_current_and_accepts_our_specs():
    published = json.loads((ROOT / "docs/spec.schema.json").read_text())
    assert published == json.loads(json_schema())
    for path in [
        *ROOT.glob("examples/*/audit.yaml"),
        ROOT / "src/carscope/specs/starter/audit.yaml",
    ]:
        jsonschema.validate(YAML(typ="safe", pure=True).load(path), published)


def write_images(folder, count, seed, size=(8, 8)):
    folder.mkdir(parents=True, exist_ok=True)
    for n, pixels in enumerate(np.random.default_rng(seed).integers(0, 256, (count, *size, 3))):
        Image.fromarray(pixels.astype(np.uint8)).save(folder / f"{seed}-{n}.PNG")


def test_image_folders_with_strays_damage_and_mixed_sizes(planned, tmp_path):
    write_images(tmp_path / "photos/cat", 15, 0)
    write_images(tmp_path / "photos/dog", 15, 1, size=(12, 20))
    write_images(tmp_path / "with", 12, 2)
    for name in ("photos/.DS_Store", "with/._2-0.PNG", "with/notes.txt", "with/broken.jpg"):
        (tmp_path / name).write_text("x")
    model, data = {"factory": "nets.py:cnn"}, {"images": "photos"}
    with pytest.raises(InputError, match=r"20 x 12 pixels.*size: 224"):
        planned(model, data, {"positives": "with"})
    model["preprocess"] = {"size": 8, "mean": [0.1, 0.2, 0.3], "std": 2}
    audit = planned(model, data, {"positives": "with"})
    assert audit.dataset.classes == ("cat", "dog")
    assert audit.problems.table().groupby("problem")["example"].agg(list).to_dict() == {
        "stray": ["photos/.DS_Store", "with/._2-0.PNG", "with/notes.txt"],
        "unreadable": ["with/broken.jpg"],
    }
    pixels = np.array(Image.open(tmp_path / "with/2-3.PNG")) / 255
    expected = np.moveaxis((pixels - [0.1, 0.2, 0.3]) / 2, 2, 0)
    assert seen(audit, "with/2-3.PNG").numpy() == pytest.approx(expected, abs=1e-6)


def test_a_concepts_copies_keep_their_patients_even_outside_the_sample(planned, tmp_path):
    write_images(tmp_path / "scans", 40, 0)
    files = [f"scans\\0-{n}.PNG" for n in range(40)]
    pd.DataFrame({"file": files, "patient": np.arange(40) // 4}).to_csv(tmp_path / "t.csv")
    for n in range(40):
        (side := tmp_path / ("with" if n < 20 else "without")).mkdir(exist_ok=True)
        shutil.copy(tmp_path / f"scans/0-{n}.PNG", side / f"copy of 0-{n}.PNG")
    audit = planned(
        {"factory": "nets.py:cnn", "arguments": {"channels": 1}},
        {"table": "t.csv", "input": "file", "group": "patient"},
        {"positives": "with", "negatives": "without"},
        params={"examples": 5},
    )
    first = audit.sets.query("repeat == 0")
    numbers = [int(audit.dataset.inputs.name(row).split("-")[1][:-4]) for row in first["row"]]
    assert first.groupby(np.array(numbers) // 4)["group"].nunique().tolist() == [1] * 10
    with pytest.raises(InputError, match="no partner"):
        planned(
            {"factory": "nets.py:cnn"},
            {"images": "scans"},
            {"positives": "with", "negatives": "without", "paired": True},
        )


def test_series_with_their_own_columns_or_a_table(planned, tmp_path):
    series, columns = rows(40, 2, 6).numpy(), {"y": np.arange(40) % 2, "age": np.arange(40)}
    np.savez(tmp_path / "s.npz", x=series, **columns)
    np.save(tmp_path / "s.npy", np.asfortranarray(series.astype(">f4")))
    pd.DataFrame(columns).to_parquet(tmp_path / "t.parquet")
    audits = [
        planned({"factory": "nets:series"}, {"label": "y", **data}, {"where": "age >= 25"})
        for data in ({"series": "s.npz"}, {"series": "s.npy", "table": "t.parquet"})
    ]
    assert np.array_equal(seen(audits[1], "s.npy row 3"), series[3])
    assert audits[0].dataset.digests == audits[1].dataset.digests
    assert all(audit.truth["c"].sum() == 15 for audit in audits)
    np.save(tmp_path / "s.npy", np.array([[1], [1, 2]], dtype=object))
    with pytest.raises(InputError, match="Python objects"):
        planned({"factory": "nets:series"}, {"series": "s.npy"}, {"where": "a"})


def test_lines_of_text(planned, tmp_path):
    (tmp_path / "t.txt").write_bytes(
        "".join(f" café {n}\r\n\r\n" for n in range(30)).encode("cp1252")
    )
    model = {"factory": "nets.py:words", "preprocess": "nets.py:as_bytes"}
    concept = {"positives": [f"tea {n}" for n in range(12)]}
    with pytest.raises(InputError, match=r"Line 1 of .* is not utf-8 text.*data.encoding"):
        planned(model, {"text": "t.txt"}, concept)
    audit = planned(model, {"text": "t.txt", "encoding": "cp1252"}, concept)
    assert bytes(seen(audit, "t.txt line 5").tolist()).rstrip(b"\0").decode() == " café 2"


def test_a_table_with_words_gaps_and_several_labels(planned, tmp_path):
    table = pd.DataFrame(rows(40, 3).numpy(), columns=list("abc"))
    table = table.assign(sex=["f", "m"] * 20, x=[0, 1] * 20, y=1, z=0, smoker=["Yes", "no"] * 20)
    table.loc[3, "smoker"] = None
    table.to_csv(tmp_path / "t.csv", sep=";", decimal=",", index=False)
    model = {"factory": "nets.py:mlp"}
    data = {"table": "t.csv", "input": ["c", "b", "a", "sex"], "label": ["x", "y", "z"]}
    with pytest.raises(InputError, match="line 2 has 'f'"):
        planned(model, data, {"column": "smoker"})
    audit = planned(model | {"preprocess": "nets.py:coded"}, data, {"column": "smoker"})
    assert seen(audit, "t.csv line 2").tolist() == pytest.approx([*table.loc[0, [*"cba"]], 1])
    assert (audit.model.kind.name, audit.dataset.classes) == ("multilabel", ("x", "y", "z"))
    data = {"table": "t.csv", "input": [*"abcx"], "label": "smoker"}
    model |= {"arguments": {"outputs": 2}, "classes": ["yes", "no"]}
    assert planned(model, data, {"where": "a > 0"}).dataset.labels[:2].tolist() == [[1, 0], [0, 1]]
    assert audit.problems.rows == [("unknown", "c", "t.csv line 5", "")]


@pytest.mark.parametrize("library", ["torchvision", "timm"])
def test_a_named_architecture_with_ones_own_weights(planned, tmp_path, library):
    from torchvision.models import resnet18

    trained = resnet18(num_classes=2)
    torch.save(trained.state_dict(), tmp_path / "w.pt")
    write_images(tmp_path / "photos", 10, 0)
    write_images(tmp_path / "with", 10, 1, size=(9, 30))
    model = {library: "resnet18", "weights": "w.pt", "arguments": {"num_classes": 2}}
    audit = planned(
        model,
        {"images": "photos"},
        {"positives": "with"},
        layers=["layer4"],
        params={"batch_size": 2},
    )
    assert torch.equal(audit.model.module.fc.weight, trained.fc.weight)
    assert seen(audit, "with/1-0.PNG").shape == (3, 224, 224)
    assert seen(audit, "with/1-0.PNG").min() < -1  # normalised


def test_weights_from_mlflow(planned, tmp_path, monkeypatch):
    import mlflow.pytorch

    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path}/mlflow.db")
    trained, example = mlp(), rows(40, 4).numpy()
    trained[0].weight.data += 1
    torch.save(trained.state_dict(), "w.pt")
    pd.DataFrame(example, columns=list("abcd")).to_csv("t.csv")
    options = {"input_example": example, "pip_requirements": []}
    with mlflow.start_run() as run:
        mlflow.log_artifact("w.pt")
        mlflow.pytorch.log_model(trained, name="net", registered_model_name="skin", **options)
        mlflow.pytorch.log_model(trained, name="old", serialization_format="pickle", **options)
    mlflow.MlflowClient().set_registered_model_alias("skin", "candidate", "1")

    def weights_at(uri, **more):
        model = {"factory": "nets.py:mlp", "weights": uri, **more}
        return planned(model, {"table": "t.csv"}, {"where": "a > 0"}).model.module[0].weight

    runs = f"runs:/{run.info.run_id}"
    for uri in ("models:/skin@candidate", "models:/skin/1", f"{runs}/net", f"{runs}/w.pt"):
        assert torch.equal(weights_at(uri), trained[0].weight)
    with pytest.raises(InputError, match="allow_pickle"):
        weights_at(f"{runs}/old")
    assert torch.equal(weights_at(f"{runs}/old", allow_pickle=True), trained[0].weight)
    with pytest.raises(InputError, match="Cannot use models:/skin@champion"):
        weights_at("models:/skin@champion")


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ({"factory": "nets.py"}, "file.py:function"),
        ({"factory": "net.py:cnn"}, "Did you mean 'nets.py'"),
        ({"factory": "nets.py:cn"}, "Did you mean 'cnn'"),
        ({"factory": "nets.py:broken"}, r"nets.py line \d+, with ZeroDivisionError"),
        ({"factory": "nowhere:build"}, "No module named 'nowhere'"),
        ({"factory": "nets.py:cnn", "weights": "w.pt"}, "Cannot find model.weights"),
        ({"torchvision": "resnet19"}, "Did you mean 'resnet1"),
        ({"timm": "resnet19"}, "Did you mean 'resnet1"),
    ],
)
def test_a_model_that_cannot_be_built(planned, model, message):
    with pytest.raises(InputError, match=message):
        planned(model, {"images": "photos"}, {"positives": "with"})

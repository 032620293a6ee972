"""``carscope init``, ``layers`` and ``audit``, with a real Prefect server and MLflow store."""

import shutil

import pytest
import safetensors.torch
from audits import QUICK
from mlflow import MlflowClient

import carscope
from carscope.cli.main import main
from carscope.tracking.location import sqlite_uri
from support import computed, finish, manifest, start, tables, used_before

SETTINGS = [word for key, value in QUICK.items() for word in ("--set", f"{key}={value}")]
ODD_NAME = "=a (b) 100% <猫>"


@pytest.fixture(scope="module")
def starter(tmp_path_factory, prefect_url):
    root = tmp_path_factory.mktemp("starter")
    finish(start(used_before(root / "home"), "init", root / "project"))
    spec = root / "project/audit.yaml"
    spec.write_text(spec.read_text().replace("dark:", f"'{ODD_NAME}':"))

    def run(folder):
        words = "audit", folder / "audit.yaml", *SETTINGS, "--out", folder / "out"
        finish(start(root / "home", *words, PREFECT_API_URL=prefect_url))
        return folder / "out"

    run(root / "project")
    return root / "home", root / "project", run


def test_the_starter_is_audited_and_its_probes_load_from_mlflow(starter, monkeypatch):
    home, project, _ = starter
    local = carscope.load(project / "out")
    assert local.metrics["model/accuracy"] > 0.95
    run = MlflowClient(sqlite_uri(home / "mlflow/mlflow.db")).get_run(
        local.manifest["mlflow_run_id"]
    )
    assert run.data.metrics == local.metrics
    assert str(project) not in (project / "out/report.html").read_text() + str(local.manifest)

    monkeypatch.setenv("CARSCOPE_HOME", str(home))
    logged = carscope.load(f"runs:/{run.info.run_id}")
    predicted = logged.predict(project / "audit.yaml", project / "starter/wine.csv")
    sets = local.tables["concept_sets"].query("concept == @ODD_NAME")
    expected = local.probe("hidden2", ODD_NAME).predict(local.probe("hidden2", ODD_NAME).examples_)
    assert list(predicted.loc[sets["example"], ODD_NAME]) == list(expected == 1)


def test_only_what_a_change_reaches_is_recomputed(starter, tmp_path):
    _, project, run = starter
    moved = shutil.copytree(project, tmp_path / "moved", ignore=shutil.ignore_patterns("out"))
    assert computed(run(moved)) == []
    assert manifest(moved / "out")["mlflow_run_id"] == manifest(project / "out")["mlflow_run_id"]

    spec = moved / "audit.yaml"
    spec.write_text(spec.read_text().replace("alcohol >= 13", "alcohol >= 12.5"))
    assert "fit hidden1" in computed(run(moved))
    assert "activations (examples)" not in computed(moved / "out")
    assert tables(moved / "out") != tables(project / "out")


def test_the_key_follows_weights_code_and_examples(starter, tmp_path):
    from carscope.flows.model_plan import ModelPlan
    from carscope.flows.spec_plan import plan_from_spec
    from carscope.specs.schema import read_spec

    folder = shutil.copytree(starter[1], tmp_path / "copy")
    spec, weights = folder / "audit.yaml", folder / "starter/weights.safetensors"

    def keys():
        order = ModelPlan(plan_from_spec(read_spec(spec), spec, {}, [], [])[0].audit, "", [], [])
        return order.model.digest, order.dataset.digest

    def edit(name, old, new):
        (folder / name).write_text((folder / name).read_text().replace(old, new, 1))

    seen = [keys(), keys()]
    edit("starter/model.py", "/ self.std", "/ self.std / 2")
    seen.append(keys())
    state = safetensors.torch.load(weights.read_bytes())
    state["head.bias"][0] += 1e-3
    safetensors.torch.save_file(state, weights)
    seen.append(keys())
    edit("starter/wine.csv", "14.23", "14.24")
    models, pools = zip(*seen, keys(), strict=True)
    assert models[0] == models[1] != models[2] != models[3]
    assert pools[0] == pools[3] != pools[4]


def test_layers_lists_names_and_init_overwrites_nothing(starter, capsys):
    _, project, _ = starter
    assert main(["layers", str(project / "audit.yaml")]) == 0
    assert "* hidden2    Sequential  16" in capsys.readouterr().out
    assert main(["init", str(project)]) == 2
    assert ODD_NAME in (project / "audit.yaml").read_text()
    words = ["audit", str(project / "audit.yaml"), "--out", str(project / "other")]
    assert main([*words, "--set", "layers=hiden1"]) == 2
    assert "Did you mean 'hidden1'" in capsys.readouterr().err

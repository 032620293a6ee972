"""Exit status 3 and ``carscope compare``, from the command line."""

import re
import subprocess

import httpx
import pytest
from mlflow import MlflowClient
from planted import NOT_USED, write_project, write_spec

import carscope
from carscope.cli.main import main
from carscope.tracking.location import sqlite_uri
from support import ROOT, finish, manifest, start, used_before


@pytest.fixture(scope="module")
def audited(tmp_path_factory, prefect_url):
    root = tmp_path_factory.mktemp("gates")
    spec, home = write_project(root), used_before(root / "home")
    git = ["git", "-C", root, "-c", "user.name=test", "-c", "user.email=test@example.org"]
    for words in (["init"], ["add", "audit.yaml"], ["commit", "-m", "A spec"]):
        subprocess.run([*git, *words], check=True, capture_output=True)

    def audit(name, status):
        words = "audit", spec, "--out", root / name
        return finish(start(home, *words, PREFECT_API_URL=prefect_url), status)

    assert "Gates passed." in audit("clean", 0).stdout
    gates = NOT_USED.replace("[", "[{max_change: 0.1, baseline: clean}, ")
    write_spec(root, "shortcut.safetensors", gates)
    return root, audit("shortcut", 3), audit, subprocess.check_output([*git, "rev-parse", "HEAD"])


def test_a_breach_fails_the_flow_and_stays_breached(audited, prefect_url):
    root, first, audit, _ = audited
    assert "Breached: mark must be not used, but it is used: +0." in first.stdout
    result = carscope.load(root / "shortcut")
    assert list(result.tables["gates"]["breached"]) == [True, True, False]
    assert result.metrics["gates/breached"] == 2
    (failed,) = httpx.post(
        f"{prefect_url}/flow_runs/filter",
        json={"flow_runs": {"name": {"like_": "planted"}, "state": {"type": {"any_": ["FAILED"]}}}},
    ).json()
    assert "mark must be not used" in failed["state"]["message"]
    again = audit("again", 3)
    assert "Nothing to compute" in again.stderr
    assert again.stderr.splitlines()[-1] == first.stderr.splitlines()[-1]


def test_runs_are_tagged_with_their_model_data_and_commit(audited):
    root, *_, commit = audited
    client = MlflowClient(sqlite_uri(root / "home/mlflow/mlflow.db"))
    for name, dirty in {"clean": "false", "shortcut": "true"}.items():
        tags = client.get_run(manifest(root / name)["mlflow_run_id"]).data.tags
        assert tags["carscope.model"] == f"{name}.safetensors"
        assert tags["carscope.data"] == "data/audited.npz"
        assert tags["mlflow.source.git.commit"] == commit.decode().strip()
        assert tags["mlflow.source.git.dirty"] == dirty
        assert re.fullmatch(r"seed0 \w{6} quick planted", tags["mlflow.runName"])


def test_compare_shows_what_changed_and_nothing_else(audited, capsys, monkeypatch):
    root = audited[0]
    monkeypatch.setenv("CARSCOPE_HOME", str(root / "home"))

    def compared(*runs):
        assert main(["compare", *map(str, runs)]) == 0
        return capsys.readouterr().out.split("\n\n")[1:]

    run_id = manifest(root / "shortcut")["mlflow_run_id"]
    verdicts, inputs, figures, _ = compared(root / "clean", run_id)
    names = [line.strip().partition("  ")[0] for line in inputs.splitlines()[2:]]
    assert names == ["model", "commit", "digest of weights"]
    assert ["use", "of", "mark", "not_used", "used"] in map(str.split, verdicts.splitlines())
    assert [line.split("  ")[1] for line in sorted(figures.splitlines()[2:])] == [
        "effect: mark, 1, benign",
        "effect: mark, 1, malignant",
        "effect: mark, benign",
        "effect: mark, malignant",
        "flipped: mark",
    ]
    assert all(part.strip().endswith(": none") for part in compared(root / "shortcut", run_id))
    assert "only one run has" in compared(ROOT / "tests/formats/audit-1", root / "clean")[2]
    assert main(["compare", str(root / "clean"), "nowhere"]) == 2
    assert main(["compare", str(root / "clean"), "0" * 32]) == 2

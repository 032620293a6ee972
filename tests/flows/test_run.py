"""The real command line, with a real Prefect server and MLflow store."""

import json
import re
import sqlite3
import sys
from contextlib import closing

import numpy as np
import pytest
import safetensors.torch
import torch
from mlflow import MlflowClient
from sklearn.linear_model import SGDClassifier
from sklearn.model_selection import permutation_test_score
from sklearn.svm import SVC

import carscope
from carscope.paper.cases.digits import network
from carscope.paper.data import Split
from carscope.tracking.location import sqlite_uri
from carscope.util.seeds import derive_seed
from support import SMALL, computed, finish, manifest, run_small, servers_of, start, tables


def mlflow_of(home):
    return MlflowClient(sqlite_uri(home / "mlflow/mlflow.db"))


def test_the_first_run_is_quiet_and_leaves_nothing_behind(first):
    step = r"[\w ()]+: ((computed|done) in [\d.]+ s|\d+/\d+ [\w -]+(, \d+ s left)?)"
    notes = r"This run needs up to \d+ MB of disk; .* is free\.|Verdicts, ahead of the other .*"
    for line in first.process.stderr.splitlines():
        assert re.fullmatch(f"{step}|{notes}", line) or line.strip() in first.process.stdout
    assert first.process.stdout.splitlines()[-1].endswith(str(first.out / "report.html"))
    assert servers_of(first.home) == []
    assert sorted(first.root.iterdir()) == [first.home, first.out]


def test_every_figure_equals_plain_scikit_learns(first, digit_examples):
    examples, _ = digit_examples
    result, model = carscope.load(first.out), network.digits().eval()
    model.load_state_dict(safetensors.torch.load_file(first.out / "weights.safetensors"))
    with torch.no_grad():
        inputs = torch.from_numpy(examples.inputs(np.arange(1797)))
        hidden, predicted = model[:4](inputs).numpy(), model(inputs).argmax(1).numpy()
    test, labels = examples.rows(Split.TEST), examples.labels
    assert result.metrics["model/accuracy"] == np.mean(predicted[test] == labels[test])

    accuracies = {"car": [], "cav": []}
    for (concept, repeat), members in result.tables["concept_sets"].groupby(["concept", "repeat"]):
        fit, holdout = (members[members["role"] == role] for role in ("fit", "holdout"))
        X, y = hidden[fit["row"]], fit["has_concept"]
        if repeat == 0:
            # Shuffled labels amplify rounding, so the oracles get the very values that were fitted.
            saved = result.probe("lin2", concept).examples_
            assert saved == pytest.approx(X, abs=1e-4)
            X = saved
        sgd_seed = derive_seed(0, "cav", "lin2", concept, int(repeat))
        probes = {"car": SVC(), "cav": SGDClassifier(alpha=0.01, random_state=sgd_seed)}
        for kind, probe in probes.items():
            probe.fit(X, y)
            accuracies[kind].append(probe.score(hidden[holdout["row"]], holdout["has_concept"]))
        if repeat == 0:
            here = f"layer == 'lin2' and concept == '{concept}'"
            inside = probes["car"].predict(hidden[test])
            shares = [inside[labels[test] == digit].mean() for digit in range(10)]
            assert list(result.tables["global"].query(here)["tcar"]) == shares
            row = result.tables["significance"].query(f"{here} and probe == 'car'").iloc[0]
            seed = derive_seed(0, "permutations", "lin2", concept)
            score, null, p_value = permutation_test_score(
                SVC(), X, y, n_permutations=int(row["permutations"]), random_state=seed
            )
            assert list(row[["cv_accuracy", "p_value"]]) == [score, p_value]
            # Estimated from one fold of each permutation, and so within three standard errors.
            error = 0.5 / np.sqrt(len(null) * len(y) / 5)
            assert row["null_mean"] == pytest.approx(null.mean(), abs=3 * error)
    for kind, scores in accuracies.items():
        assert result.metrics[f"accuracy/{kind}/lin2"] == pytest.approx(np.mean(scores))
    cells = result.tables["global"].query("layer == 'lin2'")
    for score in ("tcar", "tcav"):
        assert result.metrics[f"global/r_{score}"] == pytest.approx(
            cells[score].corr(cells["truth"])
        )


def test_the_report_is_self_contained_and_opens_with_the_findings(first):
    page = (first.out / "report.html").read_text()
    assert all(
        link.startswith(("#", "data:")) for link in re.findall(r'(?:src|href)="(.+?)"', page)
    )
    assert re.findall("<h2>(.*?)</h2>", page)[0] == "Findings"
    assert f"{carscope.load(first.out).metrics['accuracy/car/lin2']:.1%} of held-out" in page
    assert "a subset of 10 test examples" in page
    assert str(first.root) not in page + (first.out / "manifest.json").read_text()


def test_mlflow_has_the_whole_run(first, tmp_path):
    client, local = mlflow_of(first.home), carscope.load(first.out)
    run = client.get_run(local.manifest["mlflow_run_id"])
    assert run.info.status == "FINISHED"
    assert run.data.metrics == local.metrics
    assert run.data.params["concepts.size"] == "30"
    assert local.manifest["digests"]["examples"].startswith(
        run.inputs.dataset_inputs[0].dataset.digest
    )
    curve = client.get_metric_history(run.info.run_id, "training/validation_loss")
    assert [point.value for point in curve] == list(local.tables["training"]["validation_loss"])
    logged = carscope.load(client.download_artifacts(run.info.run_id, "", tmp_path))
    for name in logged.manifest["files"]:
        assert (tmp_path / name).read_bytes() == (first.out / name).read_bytes()
    assert logged.probe("conv2", "loop").predict(np.zeros((3, 128))).shape == (3,)


def test_prefect_kept_every_task(first):
    with closing(sqlite3.connect(first.home / "prefect/prefect.db")) as database:
        recorded = dict(database.execute("SELECT name, state_type FROM task_run"))
    names = [task["name"] for task in manifest(first.out)["tasks"]]
    assert recorded == dict.fromkeys([*names, "publish"], "COMPLETED")


def test_a_repeat_computes_nothing_and_imports_nothing_slow(first, tmp_path):
    command = [sys.executable, "-X", "importtime", "-m", "carscope"]
    imports = run_small(first.home, tmp_path / "out", command=command).stderr
    assert not re.search(r"\| +(torch|prefect|mlflow|sklearn|pandas)$", imports, re.MULTILINE)
    assert computed(tmp_path / "out") == []
    assert tables(tmp_path / "out") == tables(first.out)
    assert manifest(tmp_path / "out")["mlflow_run_id"] == manifest(first.out)["mlflow_run_id"]


def test_another_set_size_retrains_nothing(warm_home, prefect_url, tmp_path):
    changes = "--set", "concepts.size=25", "--study", "accuracy"
    run_small(warm_home, tmp_path / "out", *changes, PREFECT_API_URL=prefect_url)
    assert computed(tmp_path / "out") == [
        "draw concept sets",
        "check the disk",
        "activations (concept sets)",
        "fit conv2",
        "fit lin2",
        "tune densities",
        "export probes",
        "study accuracy",
        "tabulate",
        "report",
    ]


def test_damaged_files_are_recomputed_and_a_deleted_run_is_logged_again(
    first, warm_home, prefect_url, tmp_path
):
    out = tmp_path / "out"
    run_small(warm_home, out, PREFECT_API_URL=prefect_url)  # another tracking URI: logs again
    before = manifest(out)
    assert computed(out) == []
    assert before["mlflow_run_id"] != manifest(first.out)["mlflow_run_id"]

    store, keys = warm_home / "store/v1", {task["name"]: task["key"] for task in before["tasks"]}
    weights = store / "objects" / before["digests"]["weights"]
    weights.write_bytes(weights.read_bytes()[:-4] + b"\0\0\0\0")
    _, fitted = json.loads((store / "entries" / keys["fit lin2"]).read_text())
    (store / "objects" / fitted["probes.safetensors"]).unlink()
    (warm_home / "prefect/results" / keys["prepare"]).write_text("not JSON")
    run_small(warm_home, out, PREFECT_API_URL=prefect_url)
    assert computed(out) == ["train", "fit lin2"]
    assert tables(out) == tables(first.out)
    assert manifest(out)["mlflow_run_id"] == before["mlflow_run_id"]

    mlflow_of(warm_home).delete_run(before["mlflow_run_id"])
    run_small(warm_home, out, PREFECT_API_URL=prefect_url)
    again = mlflow_of(warm_home).get_run(manifest(out)["mlflow_run_id"])
    assert again.info.lifecycle_stage == "active"


def test_two_first_runs_at_once_share_the_work_and_give_the_same_tables(first, tmp_path):
    home, outs = tmp_path / "home", [tmp_path / "a", tmp_path / "b"]
    for process in [start(home, "run", *SMALL, "--out", out) for out in outs]:
        finish(process)
    assert tables(outs[0]) == tables(outs[1]) == tables(first.out)
    assert sorted(computed(outs[0]) + computed(outs[1])) == sorted(computed(first.out))
    assert manifest(outs[0])["mlflow_run_id"] == manifest(outs[1])["mlflow_run_id"]
    assert servers_of(home) == []

"""Finding, proving and repairing from the command line, on real Prefect and MLflow."""

import re
import shlex
import shutil

import mlflow
import numpy as np
import pandas as pd
import pytest
import skops.io
import torch
from mlflow import MlflowClient
from pages import browser, offered, opened
from PIL import Image
from safetensors.torch import load_file
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import carscope
from carscope.cli.main import main
from carscope.errors import InputError
from carscope.specs.demo import model
from carscope.tracking.location import Tracking
from support import ROOT, computed, finish, manifest, start, used_before

MARK = "mark at the left"


@pytest.fixture(scope="module")
def demo(tmp_path_factory, prefect_url):
    root = tmp_path_factory.mktemp("demo")
    folder, home = root / "my demo", used_before(root / "home")

    def run(*words, status=0):
        return finish(start(home, *words, PREFECT_API_URL=prefect_url), status)

    def again(action, name, more, status=0):
        spec = folder / f"{name}.yaml"
        spec.write_text((folder / "digits.yaml").read_text() + more)
        return run(action, spec, "--out", folder / name, status=status)

    return folder, run("demo", folder).stdout, again, home


def test_the_demo_finds_proves_and_removes_the_mark(demo):
    folder, printed, *_ = demo
    assert f"1. {MARK}: suspect, confirmed, +0." in printed
    # A patch that wipes the mark out, and a measure that it shifts, are the same finding.
    assert [*carscope.load(folder / "scan").suspects] == [MARK]
    assert "left" not in " ".join(carscope.load(folder / "scan").findings["finding"][1:])
    assert "Not tested" not in printed.partition("Prove the first finding")[0]
    assert re.search(r"The repair worked.\nshortcut\n  before  used.*\n  after   not_used", printed)
    images = torch.tensor(np.load(folder / "digits.npz")["images"])
    plain = images[images[:, 0, 0, 0] < 1]
    marked = plain.clone()
    marked[:, 0, :6, 0] = 1

    def effect(file):
        network = model.build().eval()
        network.load_state_dict(load_file(folder / file))
        return (network(marked).softmax(1) - network(plain).softmax(1)).mean(dim=0)[3].item()

    first = carscope.load(folder / "scan").findings.iloc[0]
    assert first["effect_low"] < effect("weights.safetensors") < first["effect_high"]
    assert abs(effect("repair/model/weights.safetensors")) < 0.05


@pytest.mark.slow
def test_every_line_that_the_pages_offer_runs(demo, prefect_url, tmp_path):
    folder, *_, home = demo
    project = tmp_path / "a project"
    shutil.copytree(folder, project, ignore=shutil.ignore_patterns("scan", "repair"))
    spec = project / "digits.yaml"
    spec.write_text(spec.read_text().partition("concepts:")[0])

    def run(commands):
        for words in map(shlex.split, commands.splitlines()):
            assert words[0] == "carscope"
            finish(start(home, *words[1:], cwd=project, PREFECT_API_URL=prefect_url))

    def follow(page):
        (_, lines), (_, commands) = offered(page)
        spec.write_text(spec.read_text() + lines)
        run(commands)

    with browser() as chromium:
        scan = opened(chromium, folder / "scan/report.html")  # not the default folder
        run(scan.inner_text("#reproduce code.sh"))
        scan.get_by_label("To be repaired").first.check()
        follow(scan)
        follow(opened(chromium, project / "out/digits/report.html"))
        ((_, loading),) = offered(opened(chromium, project / "out/digits-repair/report.html"))
        run("carscope compare out/digits out/digits-repair --out 'the page'")
        comparison = opened(chromium, project / "the page/report.html")
        assert "was used, and is now not used" in comparison.inner_text(".headline")
        run(comparison.inner_text("#reproduce code.sh"))
    network = model.build()
    exec(loading, {"model": network})
    saved = load_file(project / "out/digits-repair/model/weights.safetensors")
    assert all(torch.equal(values, saved[name]) for name, values in network.state_dict().items())


def test_the_demo_leaves_a_users_folder_alone(tmp_path, capsys):
    (tmp_path / "model.py").write_text("mine")
    assert main(["demo", str(tmp_path)]) == 2
    assert "other files" in capsys.readouterr().err
    assert (tmp_path / "model.py").read_text() == "mine"


def test_a_gate_fails_on_a_finding_unless_it_is_expected_or_known(demo):
    folder, _, again, _ = demo
    done = again("scan", "gated", "gates: [{max_findings: 0}, {max_suspects: 0}]\n", status=3)
    assert f"must find no unexpected suspect, but it found {MARK}" in done.stderr
    assert f"must confirm no unexpected finding, but it confirmed {MARK}" in done.stderr
    names = [*carscope.load(folder / "scan").findings["finding"]]
    gates = "gates: [{max_findings: 0}, {max_findings: 0, baseline: scan}, "
    gates += "{max_weak_spots: 0, baseline: scan}]\n"
    assert "Gates passed" in again("scan", "fair", f"{gates}expected: {names}\n").stdout
    assert "search" not in computed(folder / "fair")
    done = again(
        "scan", "cut", f"{gates}expected: {names}\nparams: {{scan.edits: 200}}\n", status=3
    )
    assert re.search(r"seed 0\n\nNot tested: .*Raise scan.edits", done.stdout)
    assert "and did not test" in done.stderr


def test_a_repair_is_registered_only_if_it_passes_and_moves_no_alias(demo, monkeypatch):
    folder, _, again, home = demo
    client, asked = MlflowClient(Tracking.configured(home).uri), "repair: {register_as: digits}\n"
    strict = "params: {usage.smallest_effect: 0.0001, repair.method: head, repair.trials: 6}\n"
    done = again("repair", "failed", asked + strict, status=3)
    assert "The repair worked" not in done.stdout
    assert not client.search_registered_models()
    for _ in range(2):
        assert "Registered  models:/digits/1" in again("repair", "kept", asked).stdout
    assert not client.get_registered_model("digits").aliases

    monkeypatch.setenv("MLFLOW_TRACKING_URI", client.tracking_uri)
    images, network = np.load(folder / "digits.npz")["images"][:7], model.build().eval()
    network.load_state_dict(load_file(folder / "kept/model/weights.safetensors"))
    served = mlflow.pyfunc.load_model("models:/digits/1").predict(images)
    assert served == pytest.approx(network(torch.tensor(images)).detach().numpy(), abs=1e-4)

    spec = folder / "digits.yaml"
    original = spec.read_text()
    spec.write_text(original.replace("weights.safetensors", "'models:/digits/1'"))
    again("audit", "after", "studies: verdicts\n")
    spec.write_text(original)
    again("audit", "before", "studies: verdicts\n")
    verdicts = [
        carscope.load(folder / name).verdicts["verdict"].item() for name in ("before", "after")
    ]
    assert verdicts == ["used", "not_used"]
    monkeypatch.setenv("CARSCOPE_HOME", str(home))
    runs = [str(folder / name) for name in ("before", "after")]
    assert main(["compare", *runs, "--out", str(folder / "compared")]) == 0
    page = next((folder / "compared").glob("*.html")).read_text()
    assert "shortcut" in page
    assert "Not used" in page


def test_a_repair_never_overwrites_the_weights_that_it_starts_from(demo, tmp_path, capsys):
    folder = shutil.copytree(demo[0], tmp_path / "copy")
    spec, weights = folder / "digits.yaml", folder / "repair/model/weights.safetensors"
    spec.write_text(spec.read_text().replace("weights.safetensors", "repair/model"))
    kept = weights.read_bytes()
    assert main(["repair", str(spec), "--out", str(folder / "repair")]) == 2
    assert "would overwrite" in capsys.readouterr().err
    assert weights.read_bytes() == kept


def test_a_registered_estimator_loads_in_mlflow_and_in_a_spec(
    demo, tmp_path, prefect_url, monkeypatch
):
    random, home = np.random.default_rng(0), demo[3]
    table = pd.DataFrame({"y": random.integers(2, size=1500)})
    table["dose"] = 1.5 * table["y"] + random.normal(size=1500)
    leaks = random.random(1500) < 0.7
    table["site"] = np.array([*"ABC"])[np.where(leaks, table["y"], random.integers(3, size=1500))]
    columns = make_column_transformer((OneHotEncoder(), ["site"]), remainder="passthrough")
    inputs = table[["dose", "site"]]
    fitted = make_pipeline(columns, LogisticRegression()).fit(inputs[:500], table["y"][:500])
    skops.io.dump(fitted, tmp_path / "model.skops")
    table[500:1100].to_csv(tmp_path / "given.csv", index=False)
    table[1100:].to_csv(tmp_path / "check.csv", index=False)

    def run(action, saved, more):
        (spec := tmp_path / "risk.yaml").write_text(
            f"model: {{saved: '{saved}'}}\ndata: {{table: given.csv, label: y}}\n"
            f"concepts: {{site: {{edit: {{column: site}}}}}}\n{more}"
        )
        finish(start(home, action, spec, "--out", tmp_path / action, PREFECT_API_URL=prefect_url))
        return carscope.load(tmp_path / action)

    fixed = run("repair", "model.skops", "repair: {register_as: risk, check: check.csv}")
    assert (fixed.outcome, fixed.manifest["registered"]) == ("removed", "models:/risk/1")
    assert "repair/check/brier/after" in fixed.metrics
    audited = run("audit", "models:/risk/1", "studies: verdicts")
    assert audited.verdicts[["verdict", "effect"]].values.tolist() == [["not_used", 0]]
    monkeypatch.setenv("MLFLOW_TRACKING_URI", Tracking.configured(home).uri)
    served = mlflow.pyfunc.load_model("models:/risk/1")
    first, second = (served.predict(inputs.assign(site=site)) for site in "AB")
    assert (first == second).all()
    assert (first == table["y"]).mean() > 0.74  # the best possible is 0.77


def test_a_private_scan_keeps_examples_and_marks_out_of_mlflow(demo, monkeypatch):
    folder, _, again, home = demo
    again("scan", "private", "params: {show_examples: false}\n")
    monkeypatch.setenv("CARSCOPE_HOME", str(home))
    recorded = carscope.load(f"runs:/{manifest(folder / 'private')['mlflow_run_id']}")
    assert MARK in [*recorded.findings["finding"]]
    assert not [
        n for n in recorded.manifest["files"] if re.search("stamps|members|examples|png", n)
    ]
    with pytest.raises(InputError, match="output folder"):
        recorded.suspects  # noqa: B018
    assert MARK in carscope.load(folder / "private").suspects


def test_a_finding_that_the_scan_lacks_is_named(demo, tmp_path, capsys):
    folder = shutil.copytree(demo[0], tmp_path / "copy")
    spec = folder / "digits.yaml"
    spec.write_text(spec.read_text().replace(MARK, "mark at the lift"))
    assert main(["repair", str(spec), "--out", str(tmp_path / "out")]) == 2
    assert MARK in capsys.readouterr().err


def test_the_first_scans_and_repairs_still_open():
    scan, fixed = (carscope.load(ROOT / f"tests/formats/{name}-1") for name in ("scan", "repair"))
    stamped = scan.suspects[MARK].add(np.zeros((1, 8, 8), np.float32))
    assert stamped[0, :, 0].tolist() == [1] * 6 + [0] * 2
    assert scan.members.shape[0] == 1079
    assert scan.untested.empty
    assert MARK in repr(scan)
    assert (fixed.outcome, fixed.passed) == ("removed", True)
    assert "The repair worked." in repr(fixed)
    assert (fixed.before["verdict"].item(), fixed.after["verdict"].item()) == ("used", "not_used")


def test_a_scan_reads_the_subjects_that_its_spec_marks(tmp_path, prefect_url):
    """The images are simulated. The model sees only the top left corner."""
    random, home = np.random.default_rng(0), used_before(tmp_path / "home")
    rows = pd.DataFrame({"file": [f"{n}.png" for n in range(200)], "y": np.arange(200) % 2})
    for file, label in rows.to_numpy():
        pixels = random.integers(40, size=(96, 96, 3), dtype=np.uint8)
        pixels[..., 2] += np.uint8(200 * label)
        Image.fromarray(pixels).save(tmp_path / file)
    (tmp_path / "model.py").write_text(
        "import numpy as np\n\n"
        "def build():\n"
        "    return lambda images: [np.asarray(one)[:8, :8, 2].mean() / 255 for one in images]\n"
    )

    def is_background_used(box):
        rows.assign(**dict(zip("ltrb", box, strict=True))).to_csv(tmp_path / "rows.csv")
        (spec := tmp_path / "spec.yaml").write_text(
            "model: {factory: 'model.py:build'}\n"
            "data: {table: rows.csv, input: file, label: y, subject: [l, t, r, b]}\n"
        )
        finish(start(home, "scan", spec, "--out", tmp_path / "out", PREFECT_API_URL=prefect_url))
        found = carscope.load(tmp_path / "out").findings
        return "confirmed" in [*found.query("subject == 'background'")["status"]]

    assert is_background_used([24, 24, 72, 72])
    assert not is_background_used([0, 0, 48, 48])

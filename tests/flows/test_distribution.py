"""The project as others get it: through DVC, as a wheel, and from git."""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest
from ruamel.yaml import YAML

from support import ROOT, SMALL_SETTINGS, computed, environment, finish, run_small, start, tables

pytestmark = pytest.mark.slow


@pytest.fixture
def clone(tmp_path):
    """A new git repository with the working tree's files."""
    listing = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    folder = tmp_path / "clone"
    for name in subprocess.check_output(listing, cwd=ROOT, text=True).split("\0"):
        if (ROOT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name)
    for words in ("init", "config user.name test", "config user.email test@example.org"):
        subprocess.run(["git", *words.split()], cwd=folder, check=True, capture_output=True)
    commit(folder)
    return folder


def commit(folder):
    subprocess.run(["git", "add", "-A"], cwd=folder, check=True)
    subprocess.run(["git", "commit", "-qm", "test"], cwd=folder, check=True)


def test_dvc(clone, warm_home, prefect_url, tmp_path):
    variables = environment(
        warm_home,
        PATH=f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        PREFECT_API_URL=prefect_url,
        DVC_SITE_CACHE_DIR=str(tmp_path / "dvc-site"),
    )

    def dvc(*words):
        done = subprocess.run(
            ["dvc", *words], cwd=clone, env=variables, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    params, results = YAML().load(clone / "params.yaml"), clone / "results/digits"
    for key, value in SMALL_SETTINGS.items():
        section, _, name = key.rpartition(".")
        (params[section] if section else params)[name] = value
    YAML().dump(params, clone / "params.yaml")

    assert "mnist" not in dvc("repro")
    assert "up to date" in dvc("repro")
    assert "carscope fetch mnist" in dvc("repro", "--dry", "pipelines/dvc.yaml:fetch-mnist")
    commit(clone)

    before = tables(results)
    dvc("remote", "add", "--local", "-d", "mine", str(tmp_path / "remote"))
    dvc("push")
    for folder in (".dvc/cache", "results/digits/tables", "data/digits"):
        shutil.rmtree(clone / folder)
    dvc("pull", "dvc.yaml")
    assert tables(results) == before
    assert (clone / "data/digits/digits.csv.gz").is_file()

    dvc("exp", "run", "-S", "concepts.size=25")
    assert "train" not in computed(results)
    changes = json.loads(dvc("metrics", "diff", "--json"))["results/digits/metrics.json"]
    assert changes["global/r_tcar"]["diff"] != 0
    dvc("plots", "diff")
    assert "validation_loss" in (clone / "dvc_plots/index.html").read_text()


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_copy_runs_from_another_folder(
    source, first, clone, home, prefect_url, tmp_path
):
    requirement = f"git+{clone.as_uri()}"
    if source == "wheel":
        subprocess.run([sys.executable, "-m", "build", clone], check=True, capture_output=True)
        (requirement,) = (clone / "dist").glob("*.whl")
    venv = tmp_path / "venv"
    subprocess.run([sys.executable, "-m", "venv", venv], check=True)
    subprocess.run([venv / "bin/pip", "install", "-q", "--no-deps", requirement], check=True)
    # Borrow our libraries. A path added this way does not bring the editable install.
    (packages,) = venv.glob("lib/*/site-packages")
    (packages / "libraries.pth").write_text(sysconfig.get_path("purelib"))
    shutil.rmtree(clone)

    (elsewhere := tmp_path / "elsewhere").mkdir()
    locate = [venv / "bin/python", "-c", "import carscope.tasks as t; print(t.__file__)"]
    assert subprocess.check_output(locate, cwd=elsewhere, text=True).startswith(str(venv))
    command = [venv / "bin/carscope"]
    finish(start(home, "init", command=command, cwd=elsewhere))
    assert (elsewhere / "starter/model.py").is_file()
    run_small(home, "out", command=command, cwd=elsewhere, PREFECT_API_URL=prefect_url)
    assert tables(elsewhere / "out") == tables(first.out)

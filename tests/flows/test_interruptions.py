import json
import os
import shutil
import signal
import sqlite3
from contextlib import closing

import pytest

from support import (
    CARSCOPE,
    SMALL,
    computed,
    finish,
    manifest,
    run_small,
    servers_of,
    start,
    tables,
    wait_for,
)

pytestmark = pytest.mark.slow


def exists(pattern):
    return lambda home, process: wait_for(lambda: any(home.glob(pattern)))


def prints(text):
    return lambda home, process: next(line for line in process.stderr if text in line)


MOMENTS = {
    "Prefect's first migration": exists("prefect/prefect.db"),
    "MLflow's first migration": exists("mlflow/.*.db"),
    "training": exists("store/v1/entries/*-checkpoint"),
    "permutations": prints("study accuracy"),
}


def entry(first, task):
    """The path, within a home, of the store's entry for that task of the first run."""
    (key,) = (step["key"] for step in manifest(first.out)["tasks"] if step["name"] == task)
    return f"store/v1/entries/{key}"


def lend_report(first, home):
    """Drawing is the longest step, and comes after every stop. Other results miss its key."""
    listing = entry(first, "report")
    digests = json.loads((first.home / listing).read_text())[1].values()
    for name in [listing, *(f"store/v1/objects/{digest}" for digest in digests)]:
        shutil.copy(first.home / name, home / name)


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGINT], ids=["kill -9", "Ctrl-C"])
def test_stopping_again_and_again_changes_nothing(first, tmp_path, how):
    home, out = tmp_path / "home", tmp_path / "out"
    for moment, wait in MOMENTS.items():
        if moment.startswith("MLflow"):  # it goes on beside Prefect's, and may have begun first
            shutil.rmtree(home / "mlflow", ignore_errors=True)
        # The first stop comes while a new process is still importing its libraries.
        command = CARSCOPE if moment.startswith("Prefect") else None
        process = start(home, "run", *SMALL, "--out", out, command=command)
        wait(home, process)
        os.killpg(process.pid, how)
        stopped = finish(process, status=-how if how == signal.SIGKILL else 130)
        assert how == signal.SIGKILL or "Stopped." in stopped.stderr, moment
        wait_for(lambda: not servers_of(home), seconds=120)
    lend_report(first, home)
    run_small(home, out)
    assert tables(out) == tables(first.out)
    assert servers_of(home) == []
    with closing(sqlite3.connect(home / "prefect/prefect.db")) as database:
        states = {state for (state,) in database.execute("SELECT state_type FROM flow_run")}
    assert states == {"CRASHED", "COMPLETED"}


def test_killed_training_resumes(first, warm_home, prefect_url, tmp_path):
    home, out = warm_home, tmp_path / "out"
    (home / entry(first, "train")).unlink()
    process = start(home, "run", *SMALL, "--out", out, PREFECT_API_URL=prefect_url)
    MOMENTS["training"](home, process)
    process.kill()
    process.communicate()
    assert "Resuming after epoch" in run_small(home, out, PREFECT_API_URL=prefect_url).stderr
    assert computed(out) == ["train"]  # so its weights are the first run's, byte for byte
    assert tables(out) == tables(first.out)

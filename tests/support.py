"""Running the real command line, and serving files on loopback."""

import atexit
import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import contextmanager, suppress
from functools import cache, partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import psutil
from forking import forked_python

ROOT = Path(__file__).parent.parent
CARSCOPE = [sys.executable, "-P", "-m", "carscope"]
SMALL_SETTINGS = {
    "layers": "conv2,lin2",
    "train.epochs": 12,
    "concepts.size": 30,
    "concepts.repeats": 2,
    "density.trials": 5,
    "significance.permutations": 5,
    "attribution.examples": 10,
}
SMALL = [word for key, value in SMALL_SETTINGS.items() for word in ("--set", f"{key}={value}")]


def environment(home, **more):
    ours = ("PREFECT_", "MLFLOW_", "CARSCOPE_")
    clean = {name: value for name, value in os.environ.items() if not name.startswith(ours)}
    return {**clean, "CARSCOPE_HOME": str(home), **more}


def forked_carscope():
    return [forked_python(), *CARSCOPE[1:]]


@cache
def _empty_mlflow_database():
    from carscope.tracking.database import ensure_database
    from carscope.tracking.location import Tracking, sqlite_uri

    folder = Path(tempfile.mkdtemp(prefix="carscope-mlflow-"))
    atexit.register(shutil.rmtree, folder)
    ensure_database(Tracking(sqlite_uri(folder / "mlflow.db"), folder))
    return folder / "mlflow.db"


def used_before(home):
    """Give ``home`` an empty MLflow database, which takes a first run seconds to make."""
    home.mkdir(mode=0o700, parents=True, exist_ok=True)
    (home / "mlflow").mkdir()
    shutil.copy(_empty_mlflow_database(), home / "mlflow")
    return home


def start(home, *words, command=None, cwd=None, **variables):
    """Start carscope in a fork with the slow imports done. ``command=CARSCOPE`` starts afresh."""
    return subprocess.Popen(
        [*(command or forked_carscope()), *map(str, words)],
        env=environment(home, **variables),
        cwd=cwd,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    )


def finish(process, status=0):
    try:
        stdout, stderr = process.communicate(timeout=1800)
    finally:
        process.kill()
    assert process.returncode == status, stdout + stderr
    assert "Traceback" not in stderr
    return subprocess.CompletedProcess(process.args, status, stdout, stderr)


def run_small(home, out, *words, status=0, **options):
    return finish(start(home, "run", *SMALL, *words, "--out", out, **options), status)


def manifest(out):
    return json.loads((out / "manifest.json").read_text())


def computed(out):
    return [task["name"] for task in manifest(out)["tasks"] if task["status"] == "computed"]


def tables(out):
    contents = {path.name: path.read_bytes() for path in (out / "tables").iterdir()}
    assert contents
    return contents


def servers_of(home):
    """Live processes that work in a folder under ``home``, as its servers do."""
    servers = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if Path(process.cwd()).is_relative_to(home):
                servers.append(process)
    return servers


def wait_for(condition, seconds=600, pause=0.02):
    deadline = time.monotonic() + seconds
    while not (outcome := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(pause)
    return outcome


@contextmanager
def serving(folder):
    handler = partial(SimpleHTTPRequestHandler, directory=folder)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/"
        server.shutdown()


@contextmanager
def refusing():
    """host:port of a socket that is ours and does not listen."""
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{reserved.getsockname()[1]}"

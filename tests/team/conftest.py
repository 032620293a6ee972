"""The real servers of infra/stack.py, with workers and clients that share no folder."""

import importlib.util
import os
import shutil
import signal
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path

import httpx
import psutil
import pytest
from mlflow import MlflowClient

from support import CARSCOPE, ROOT, environment, finish, start, wait_for

_script = importlib.util.spec_from_file_location("stack", ROOT / "infra/stack.py")
stack_script = importlib.util.module_from_spec(_script)
_script.loader.exec_module(stack_script)
SERVERS = ["postgres", "s3", "prefect", "mlflow"]
PATIENCE = 900  # seconds, which only a fault reaches


class Team:
    def __init__(self, root):
        self.root, self.workers, self.printed = root, {}, []
        self.stack = stack_script.Stack(root / "stack", any_ports=True)
        self.settings = self.stack.for_clients()
        self.prefect_only = {k: v for k, v in self.settings.items() if k.startswith("PREFECT")}
        login = tuple(self.settings["PREFECT_API_AUTH_STRING"].split(":"))
        self.api = httpx.Client(base_url=self.settings["PREFECT_API_URL"], auth=login, timeout=60)
        self.mlflow = MlflowClient(self.settings["MLFLOW_TRACKING_URI"])

    def carscope(self, *words, status=0, **changes):
        done = finish(start(self.root / "laptop", *words, **self.settings | changes), status)
        self.printed.append(done.stdout + done.stderr)
        return done

    def start_worker(self, name, pool, **more):
        words = [*CARSCOPE, "worker", "--pool", pool, "--name", name, "--allow-cpu"]
        log = self.root / f"{name}.log"
        with log.open("w") as file:
            self.workers[name] = subprocess.Popen(
                words,
                env=environment(self.root / name, **self.settings, **more),
                cwd=self.root,
                stdout=file,
                stderr=file,
                start_new_session=True,
            )

    def output(self, worker):
        return (self.root / f"{worker}.log").read_text()

    def await_workers(self):
        for name, worker in self.workers.items():
            self.until(lambda: "started!" in self.output(name) or worker.poll() is not None)  # noqa: B023
            assert worker.poll() is None, self.output(name)

    def until(self, condition, pause=1):
        return wait_for(condition, PATIENCE, pause)

    def stop_worker(self, name, how=signal.SIGTERM):
        worker = self.workers.pop(name)
        family = psutil.Process(worker.pid).children(recursive=True)
        (os.killpg if how == signal.SIGINT else os.kill)(worker.pid, how)  # as a terminal does
        assert worker.wait(PATIENCE) == (-how if how == signal.SIGKILL else 0)
        self.until(lambda: not any(map(is_running, family)), pause=0.1)

    def kill_server(self, name):
        leader = psutil.Process(self.stack.pid(name))
        for process in [leader, *leader.children(recursive=True)]:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        wait_for(lambda: not self.stack.pid(name) and not is_running(leader))
        with suppress(psutil.Error):
            leader.wait(5)  # PostgreSQL does not start while its old process id is taken

    def ask(self, path, **body):
        return self.api.post(path, json=body).raise_for_status().json()

    def deployment(self, name):
        return self.api.get(f"/deployments/name/carscope/{name}").raise_for_status().json()

    def runs(self, **wanted):
        narrowed = {key: {"any_": [wanted[key]]} for key in {"name", "deployment_id"} & {*wanted}}
        if "state_type" in wanted:
            narrowed["state"] = {"type": {"any_": [wanted["state_type"]]}}
        runs, asked = [], {"flow_runs": narrowed, "sort": "EXPECTED_START_TIME_ASC"}
        while len(runs) % 200 == 0 and (
            page := self.ask("/flow_runs/filter", offset=len(runs), **asked)
        ):
            runs += page
        return [run for run in runs if wanted.items() <= run.items()]

    def count(self):
        return self.ask("/flow_runs/count")

    def submit(self, name):
        return self.ask(f"/deployments/{self.deployment(name)['id']}/create_flow_run")["id"]

    def ending(self, run_id):
        def final():
            if not (answer := self.api.get(f"/flow_runs/{run_id}")).is_success:
                return False  # the server is finding its database again
            state = answer.json()["state"]
            return state["type"] in ("COMPLETED", "FAILED", "CRASHED", "CANCELLED") and state

        state = self.until(final)
        return state["type"], state["message"]

    def log(self, run_id):
        lines = self.ask("/logs/filter", logs={"flow_run_id": {"any_": [run_id]}})
        return "\n".join(line["message"] for line in lines)

    def recorded(self, experiment):
        return self.mlflow.search_runs(
            [self.mlflow.get_experiment_by_name(experiment).experiment_id]
        )


def is_running(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


@pytest.fixture(scope="module")
def servers():
    if not shutil.which("weed") and not os.environ.get("CI"):
        pytest.skip("install PostgreSQL and SeaweedFS, as .ci/run does")
    # Not pytest's folder: PostgreSQL runs as another user if the tests run as root.
    with tempfile.TemporaryDirectory(prefix="carscope-team-") as root:
        Path(root).chmod(0o711)
        team = Team(Path(root))
        try:
            with pytest.MonkeyPatch.context() as patch:
                patch.setenv("MORE_HOSTS", "mlflow.example")
                team.stack.up(SERVERS)
                # No server here has TLS, and each new client would load every public authority.
                one = str(shutil.copy(team.stack.folder / "inner.pem", team.root / "authority.pem"))
                team.settings |= {"SSL_CERT_FILE": one, "AWS_CA_BUNDLE": one}
                yield team
        finally:
            for worker in team.workers.values():
                os.killpg(worker.pid, signal.SIGKILL)
            team.stack.down(SERVERS, timeout=3)
            for log in sorted(team.root.glob("**/*.log")):
                if log.parent in (team.root, team.stack.folder):
                    print(log.name, log.read_text(errors="replace")[-1500:])


@pytest.fixture
def team(servers, monkeypatch):
    for name, value in servers.settings.items():
        monkeypatch.setenv(name, value)
    return servers

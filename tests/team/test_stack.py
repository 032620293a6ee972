"""Deployments on the real stack. The tests share it, and each builds on those before it."""

import json
import os
import shutil
import signal
import socket
import ssl
import subprocess
import sys
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx
import kinds
import late_reads
import numpy as np
import psycopg2
import pytest
import torch
from planted import write_project
from playwright.sync_api import expect, sync_playwright
from skops import io

import carscope
from carscope import CarscopeError
from carscope.storage.disk import DiskStore
from carscope.tracking.download import run_folder
from support import ROOT, SMALL, computed, finish, manifest, run_small, start, tables

pytestmark = pytest.mark.slow
UNFINISHED = {"SCHEDULED", "PENDING", "RUNNING"}
STUDY = ["--study", "accuracy"]
LEAST = [*SMALL, *STUDY, "--set", "layers=lin2"]


def folder_of(message):
    return run_folder(f"runs:/{message.rstrip('.').rpartition(' ')[2]}")


def workers_in(out):
    return {task["name"]: task["worker"] for task in manifest(out)["tasks"] if "worker" in task}


@pytest.fixture
def webhook():
    posts = []

    class Receiver(BaseHTTPRequestHandler):
        def do_POST(self):
            posts.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(204)
            self.end_headers()

    with ThreadingHTTPServer(("127.0.0.1", 0), Receiver) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/hook-token-51f3", posts
        server.shutdown()


def test_the_doctor_says_to_start_workers_before_any_pool_exists(team):
    done = team.carscope("doctor", status=1, COLUMNS="200")
    assert "2 checks failed: cpu pool and gpu pool" in done.stderr
    assert "carscope worker --pool gpu" in done.stdout


def test_with_no_worker_at_all_a_run_fails_after_the_wait(team, tmp_path):
    team.carscope("deploy", "shortcut", "--wait", "30s")
    run = team.submit("shortcut")
    run_small(tmp_path, team.root / "local", **team.prefect_only)
    kind, message = team.ending(run)
    assert (kind, message[:38]) == ("FAILED", "No worker served the cpu pool for 30s.")


def test_with_no_gpu_worker_a_run_fails_and_leaves_nothing_queued(team):
    team.start_worker("cpu-1", "cpu")
    team.await_workers()
    kind, message = team.ending(team.submit("shortcut"))
    assert (kind, message[:38]) == ("FAILED", "No worker served the gpu pool for 30s.")
    assert not {run["state_type"] for run in team.runs()} & UNFINISHED


def test_a_schedule_fires_and_workers_give_a_local_runs_tables(team):
    team.start_worker("gpu-1", "gpu")
    team.start_worker("cpu-2", "cpu")
    team.await_workers()
    words = "deploy", "digits", *SMALL
    team.carscope(*words, "--cron", "* * * * *", "--timezone", "Asia/Kolkata")
    objects = [team.ask(f"/{kind}/count") for kind in ("deployments", "automations")]
    assert "at '* * * * *' (Asia/Kolkata)" in team.carscope(*words).stdout
    assert objects == [team.ask(f"/{kind}/count") for kind in ("deployments", "automations")]
    wanted = {"deployment_id": team.deployment("digits")["id"], "auto_scheduled": True}
    run = team.until(lambda: team.runs(**wanted, run_count=1), pause=2)[0]
    team.carscope(*words, "--no-schedule")
    kind, message = team.ending(run["id"])
    assert kind == "COMPLETED", message

    out = folder_of(message)
    assert tables(out) == tables(team.root / "local")
    workers = workers_in(out)
    for step in ("train", "activations (test split)", "study attribution"):
        assert workers[step] == "gpu-1"
    assert {workers[s] for s in ("fit conv2", "fit lin2", "study significance")} <= {
        "cpu-1",
        "cpu-2",
    }
    assert set(workers.values()) == {"gpu-1", "cpu-1", "cpu-2"}
    (artifact,) = team.ask("/artifacts/filter", flow_runs={"id": {"any_": [run["id"]]}})
    assert "Held-out concept accuracy" in artifact["data"]
    team.stop_worker("cpu-2")


def test_another_worker_resumes_a_killed_ones_training(team, tmp_path):
    long = [*LEAST, "--set", "train.epochs=60", "--set", "train.patience=60"]
    team.carscope("deploy", "digits", "--name", "long", *long)
    run = team.submit("long")

    def epochs_uploaded():
        store = DiskStore(team.root / "gpu-1/store")
        for entry in store.folder.glob("entries/*-checkpoint"):
            with suppress(CarscopeError, OSError):  # the next epoch has replaced it
                saved = store.get(entry.name)
                return saved and len(store.read(saved, "epochs.json")["history"]) > 5
        return False

    team.until(epochs_uploaded, pause=0.1)
    team.stop_worker("gpu-1", signal.SIGKILL)
    team.start_worker("gpu-2", "gpu", HAS_CARD="1")
    run_small(tmp_path, tmp_path / "out", *long, **team.prefect_only)
    kind, message = team.ending(run)
    assert kind == "COMPLETED", message

    killed, resumed = team.runs(name="train")[-2:]
    assert killed["state"]["message"].startswith("Its worker has been silent")
    assert int(team.log(resumed["id"]).partition("Resuming after epoch ")[2].split(".")[0]) >= 5
    assert workers_in(folder_of(message))["train"] == "gpu-2"
    assert tables(folder_of(message)) == tables(tmp_path / "out")


def test_cancelling_a_run_ends_its_training_and_is_no_crash(team):
    endless = ["--set", "train.epochs=9000", "--set", "train.patience=9000"]
    team.carscope("deploy", "digits", "--name", "endless", *LEAST, *endless)
    before, run = team.count(), team.submit("endless")
    (step,) = team.until(lambda: team.runs(name="train", state_type="RUNNING"))
    assert team.ending(team.submit("endless"))[1].startswith("An earlier run of this deployment")
    assert "is using the store" in team.carscope("cache", "prune", "--shared", status=1).stderr
    team.ask(f"/flow_runs/{run}/set_state", state={"type": "CANCELLING"})
    # A worker prints this once the step's process has gone.
    team.until(lambda: "train: Cancelled after" in team.output("gpu-2"))
    assert [team.ending(ended)[0] for ended in (run, step["id"])] == ["CANCELLED"] * 2
    assert {later["state_type"] for later in team.runs()[before:]} <= {"CANCELLED", "COMPLETED"}


def test_a_retried_run_queues_its_cancelled_step_again(team):
    (run,) = team.runs(deployment_id=team.deployment("endless")["id"], run_count=1)[:1]
    retry = {"type": "SCHEDULED", "name": "AwaitingRetry"}  # as the button in Prefect's UI does
    team.ask(f"/flow_runs/{run['id']}/set_state", state=retry, force=True)
    (step,) = team.until(lambda: team.runs(name="train", state_type="RUNNING"))
    team.ask(f"/flow_runs/{run['id']}/set_state", state={"type": "CANCELLING"})
    assert [team.ending(ended["id"])[0] for ended in (run, step)] == ["CANCELLED"] * 2


def test_outages_lose_no_work_and_the_run_is_recorded_once(team):
    team.carscope("deploy", "digits", "--name", "seed1", *LEAST, "--set", "seed=1")
    before, steps = len(team.recorded("carscope-digits")), team.count()
    team.stack.down(["mlflow"], timeout=0)
    trained, run = len(team.runs(name="train", run_count=1)), team.submit("seed1")
    team.until(lambda: len(team.runs(name="train", run_count=1)) > trained, pause=0.5)
    team.stack.down(["s3"], timeout=0)

    def waiting_for(service):
        running = team.runs(state_type="RUNNING")
        return any(f"{service} does not answer" in team.log(going["id"]) for going in running)

    team.until(lambda: waiting_for("The store"), pause=2)
    team.stack.up(["s3"])
    team.until(lambda: waiting_for("MLflow"), pause=2)
    team.stack.up(["mlflow"])
    kind, message = team.ending(run)
    assert kind == "COMPLETED", message
    names = [later["name"] for later in team.runs()[steps:]]
    assert len(names) == len(set(names))  # no step ran twice

    again = team.ending(team.submit("seed1"))[1]
    assert again.startswith("Computed 0 of")
    assert again[-33:] == message[-33:]
    assert len(team.recorded("carscope-digits")) == before + 1
    assert carscope.load(folder_of(message)).tables["accuracy"].size


def test_a_shortcut_moved_to_the_alias_breaches_its_gate_until_replaced(team, tmp_path, webhook):
    spec, (url, posts) = write_project(tmp_path / "my project", "models:/skin@candidate"), webhook
    (spec.parent / ".env").write_text("TOKEN=private")
    team.mlflow.create_registered_model("skin")
    for name in ("clean", "shortcut"):
        logged = team.mlflow.create_run("0").info
        team.mlflow.log_artifact(logged.run_id, spec.parent / f"{name}.safetensors", "model")
        team.mlflow.create_model_version("skin", f"{logged.artifact_uri}/model", logged.run_id)

    def audit(version):
        team.mlflow.set_registered_model_alias("skin", "candidate", version)
        run = team.submit("planted")
        return *team.ending(run), team.mlflow.get_model_version("skin", version).tags, run

    team.mlflow.set_registered_model_alias("skin", "candidate", "1")
    said = team.carscope("deploy", spec, "--webhook", url).stderr.partition("Putting 6 files")[2]
    data = ["data/audited.npz", "data/marked.npy", "data/plain.npy"]
    listed = [line.split()[-1] for line in said.splitlines()[1:7]]
    assert listed == ["audit.yaml", *data, "model.py", "sizes.py"]
    shutil.rmtree(spec.parent)

    kind, message, tags, _ = audit("2")
    assert kind == "FAILED"
    assert message.startswith("Gate breached: mark must be not used, but it is used: +0.")
    assert tags["carscope/planted/verdict/mark"] == "used"
    assert tags["carscope/planted/gates"] == "breached"

    *repeated, run = audit("2")
    assert repeated == [kind, message, tags]
    team.until(lambda: "report: cached in" in team.log(run))  # logs arrive after the run's state
    assert ": computed in" not in team.log(run)

    kind, _, clean, _ = audit("1")
    assert (kind, clean["carscope/planted/gates"]) == ("COMPLETED", "passed")
    team.until(lambda: len(posts) >= 2)
    assert [(post["deployment"], post["reason"]) for post in posts] == [("planted", message)] * 2
    assert len(team.recorded("carscope-audit-planted")) == 2

    ids = [version["carscope/planted/run"] for version in (clean, tags)]
    lines = [line.split() for line in team.carscope("compare", *ids).stdout.splitlines()]
    assert ["model", "models:/skin/1", "models:/skin/2"] in lines
    assert ["use", "of", "mark", "not_used", "used"] in lines

    gate = "[{max_change: 0.1, baseline: 'models:/skin/1'}]"
    spec = write_project(tmp_path / "local", "models:/skin/2", gate)
    done = team.carscope("audit", spec, "--out", tmp_path / "out", status=3)
    assert "mark must stay within 0.1 of the baseline, but its largest move" in done.stderr
    assert "study accuracy" not in computed(tmp_path / "out")  # the workers' results are shared


def test_workers_audit_a_saved_pipeline(team, tmp_path):
    kind = kinds.boosted()
    io.dump(kind.model, tmp_path / "model.skops")
    kind.inputs.to_csv(tmp_path / "people.csv", index=False)
    (tmp_path / "trees.yaml").write_text(
        "model: {saved: model.skops}\ndata: {table: people.csv}\nstudies: verdicts\n"
        "concepts: {sex: {edit: {column: {name: sex, absent: F, present: M}}}}"
    )
    team.carscope("deploy", tmp_path / "trees.yaml")
    ending, message = team.ending(team.submit("trees"))
    assert ending == "COMPLETED", message
    effects = carscope.load(folder_of(message)).tables["effects"]["effect"]
    assert list(effects) == pytest.approx(kind.effect(), abs=1e-6)


def test_workers_compute_again_after_a_change_to_a_file_that_one_row_reads(team, tmp_path):
    spec, means = late_reads.write_spec(tmp_path, "{factory: 'net.py:build'}"), []
    (tmp_path / "net.py").write_text(late_reads.MODEL % late_reads.READERS["by Python"])
    for gain in ("0.0", "9.0"):
        (tmp_path / "gain.json").write_text(gain)
        team.carscope("deploy", spec, "--name", "late", "--study", "verdicts")
        ending, message = team.ending(team.submit("late"))
        assert ending == "COMPLETED", message
        means.append(carscope.load(folder_of(message)).tables["effects"]["effect"].iloc[-1])
    assert means[1] > means[0] + 0.005  # that row has the concept
    assert team.ending(team.submit("late"))[1].startswith("Computed 0 of")


def test_workers_scan_and_repair_a_model(team, tmp_path):
    spec = write_project(tmp_path, "shortcut.safetensors", "[{max_findings: 0}]")
    team.carscope("deploy", spec, "--scan", "--name", "scanned")
    team.carscope("deploy", spec, "--repair", "--name", "repaired")
    scan, repair = (team.ending(team.submit(name)) for name in ("scanned", "repaired"))
    assert scan[0] == "FAILED"
    assert "must confirm no unexpected finding, but it confirmed column 5" in scan[1]
    (run,) = team.recorded("carscope-repair-planted")
    out = run_folder(f"runs:/{run.info.run_id}")
    assert (repair[0] == "COMPLETED") == carscope.load(out).passed
    assert workers_in(out)["run the repaired model"] == "gpu-2"
    assert run.data.metrics["repair/concept/mark/effect/after"] < 0.05


HEAVY = """
import os, time, torch

class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.words, self.head = torch.nn.Embedding(70_000, 16), torch.nn.Linear(16, 2)

    def forward(self, ids):
        logs = [os.path.join({folder!r}, name) for name in ("steady", "stalling")]
        size = os.path.getsize
        if len(ids) == 32 and (stalls := "STALLS" in os.environ) | ("HAS_CARD" in os.environ):
            with open(logs[stalls], "a") as log:
                log.write("." * len(ids))
            while not all(map(size, logs)) or (stalls and size(logs[1]) > 600):
                time.sleep(0.1)
        return self.head(self.words(ids).mean(1))
"""


def test_two_workers_halve_a_pass_and_a_killed_one_loses_only_its_shard(team, tmp_path):
    logs, project = tmp_path / "logs", tmp_path / "project"
    for folder in (logs, project):
        folder.mkdir()
    # A file that the model finds missing is a dependency: its arrival would void a stored shard.
    steady, stalling = logs / "steady", logs / "stalling"
    steady.touch()
    stalling.touch()
    ids = np.random.default_rng(0).integers(70_000, size=(2048, 6))
    np.savez(project / "ids.npz", ids=ids, high=ids[:, 0] > 35_000)
    (project / "net.py").write_text(HEAVY.format(folder=str(logs)))
    (spec := project / "heavy.yaml").write_text(
        "model: {factory: 'net.py:Net'}\ndata: {series: ids.npz, input: ids}\nstudies: verdicts\n"
        "concepts: {high: {column: high}}\nparams: {examples: all}"
    )
    team.start_worker("gpu-3", "gpu", STALLS="1")
    team.await_workers()
    team.carscope("deploy", spec)
    run = team.submit("heavy")
    team.until(lambda: stalling.stat().st_size > 600)
    team.stop_worker("gpu-3", signal.SIGKILL)
    alone = start(tmp_path / "home", "audit", spec, "--out", tmp_path / "out", **team.prefect_only)
    finish(alone, 0)
    kind, message = team.ending(run)
    assert kind == "COMPLETED", message
    assert tables(folder_of(message)) == tables(tmp_path / "out")
    # Each had 1,024 examples. The first shard of 512 was stored before the kill.
    assert steady.stat().st_size == 1024 + 512


def test_a_model_that_only_a_gpu_worker_can_build_runs_after_a_prune(team, tmp_path):
    spec = write_project(tmp_path, gates="[]")
    code = tmp_path / "model.py"
    code.write_text(f"import os\nos.environ['HAS_CARD']\n{code.read_text()}")
    refused = team.carscope("deploy", spec, "--gpu-only", "--set", "device=cpu", status=2)
    assert "its own device" in refused.stderr
    team.carscope("deploy", spec, "--name", "large", "--gpu-only", "--study", "verdicts")
    deleted = team.carscope("cache", "prune", "--shared", "--days", "0").stdout.split()[1]
    assert int(deleted) > 50
    kind, message = team.ending(team.submit("large"))
    assert kind == "COMPLETED", message


def test_the_doctor_passes_a_sound_team_and_names_each_fault(team):
    table = " ".join(team.carscope("doctor", COLUMNS="200").stdout.split())
    assert f"cpu pool ok cpu-1 has {carscope.__version__}+" in table
    wrong = {"CARSCOPE_STORE": "s3://carscoep/store", "MLFLOW_TRACKING_PASSWORD": "wrong"}
    done = team.carscope("doctor", status=1, COLUMNS="300", **wrong)
    assert "2 checks failed: Store and MLflow" in done.stderr
    assert "there is no bucket 'carscoep'" in done.stdout
    assert "refuses the credentials" in done.stdout


def test_mlflow_takes_the_origin_of_its_proxy_and_no_other(team):
    def status(origin):
        return httpx.post(
            f"{team.stack.url('mlflow')}/ajax-api/2.0/mlflow/experiments/search",
            json={"max_results": 1},
            auth=("carscope", team.settings["MLFLOW_TRACKING_PASSWORD"]),
            headers={"Host": "mlflow.example", "Origin": origin},
        ).status_code

    assert [status("https://mlflow.example"), status("https://other.example")] == [200, 403]


def test_two_runs_line_up_in_mlflow_and_the_report_opens(team):
    runs = team.recorded("carscope-audit-planted")[-2:]
    ids, experiment = [run.info.run_id for run in runs], runs[0].info.experiment_id
    base, login = team.stack.url("mlflow"), team.settings["MLFLOW_TRACKING_PASSWORD"]
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_context(
            http_credentials={"username": "carscope", "password": login},
            viewport={"width": 1280, "height": 1080},
        ).new_page()
        page.route(lambda url: not url.startswith((base, "blob:")), lambda route: route.abort())
        page.goto(f'{base}/#/compare-runs?runs={json.dumps(ids)}&experiments=["{experiment}"]')
        expect(page.get_by_text("Comparing 2 Runs")).to_be_visible(timeout=90_000)
        for run in runs:
            expect(page.get_by_role("row", name="Run Name")).to_contain_text(run.info.run_name)
        effect = "concept/mark/1/effect/malignant"
        expect(page.get_by_role("link", name=effect)).to_be_visible()
        largest = max(run.data.metrics[effect] for run in runs)
        expect(page.get_by_role("grid").last).to_contain_text(f"{largest:.3f}".rstrip("0"))
        if picture := os.environ.get("CARSCOPE_SCREENSHOT"):
            for folded in ("Visualizations", "Parameters"):
                page.get_by_role("button", name=folded, exact=True).click()
            page.wait_for_timeout(1000)
            page.screenshot(path=picture)

        breached = max(runs, key=lambda run: run.data.metrics[effect]).info.run_id
        page.goto(f"{base}/#/experiments/{experiment}/runs/{breached}/artifacts")
        page.get_by_text("report.html").first.click(timeout=60_000)
        report = page.frame_locator("iframe")
        expect(report.get_by_text("‘mark’ must be not used.")).to_be_visible(timeout=60_000)  # noqa: RUF001


def test_dvc_pushes_to_the_same_server(team, tmp_path):
    def dvc(*words):
        subprocess.run([sys.executable, "-m", "dvc", "-q", *words], cwd=tmp_path, check=True)

    dvc("init", "--no-scm")
    dvc("remote", "add", "--local", "--default", "team", "s3://carscope/dvc")
    (tmp_path / "data.txt").write_text("simulated")
    dvc("add", "data.txt")
    dvc("push")
    shutil.rmtree(tmp_path / ".dvc/cache")
    (tmp_path / "data.txt").unlink()
    dvc("pull")
    assert (tmp_path / "data.txt").read_text() == "simulated"


def test_a_deployment_of_the_last_release_runs_and_a_newer_format_is_refused(team, release):
    team.carscope("deploy", "digits", "--name", "released", *SMALL, *STUDY, PYTHONPATH=release)
    team.carscope("deploy", "shortcut")  # tells the server which build the workers now have
    kind, message = team.ending(team.submit("released"))
    assert kind == "COMPLETED", message
    assert tables(folder_of(message))["accuracy.csv"] == tables(team.root / "local")["accuracy.csv"]

    deployment = team.deployment("released")
    newer = {"target": deployment["parameters"]["target"] | {"format_version": 3}}
    run = team.ask(f"/deployments/{deployment['id']}/create_flow_run", parameters=newer)
    kind, message = team.ending(run["id"])
    assert (kind, message[:28]) == ("FAILED", "This deployment has format 3")


def test_a_worker_that_cannot_do_the_work_is_refused(team, tmp_path):
    if not torch.cuda.is_available():
        assert "--allow-cpu" in team.carscope("worker", "--pool", "gpu", status=2).stderr
    other = shutil.copytree(ROOT / "src/carscope", tmp_path / "carscope")
    for name in ("flows", "tasks"):
        shutil.copytree(ROOT / name, other / name, dirs_exist_ok=True)
    start = other / "version.py"
    start.write_text(start.read_text().replace(carscope.__version__, "9.9"))
    refusal = team.carscope("worker", "--pool", "cpu", status=2, PYTHONPATH=str(tmp_path)).stderr
    assert "This worker has carscope 9.9+" in refusal
    assert f"made with {carscope.__version__}+" in refusal


def test_keys_that_are_limited_to_a_prefix_can_write_there(team):
    stack, pem = team.stack, str(team.stack.folder / "inner.pem")
    subprocess.run(
        ["weed", "shell", "-master", "127.0.0.1:{}.{}".format(*stack.inner_ports)],
        input="s3.configure -user limited -access_key limited -secret_key limited "
        "-actions Read,Write,List -buckets carscope/own/* -apply",
        env=os.environ | {f"WEED_GRPC_{n}": pem for n in ("CA", "CLIENT_CERT", "CLIENT_KEY")},
        text=True,
        check=True,
        timeout=60,
    )
    keys = {"AWS_ACCESS_KEY_ID": "limited", "AWS_SECRET_ACCESS_KEY": "limited", "COLUMNS": "200"}
    team.carscope("doctor", CARSCOPE_STORE="s3://carscope/own/store", **keys)
    assert "1 check failed: Store" in team.carscope("doctor", status=1, **keys).stderr


def test_strangers_are_refused_and_no_secret_is_shown(team):
    stack, (_, _, _, _, filer, *_) = team.stack, team.stack.inner_ports
    for login in (None, ("carscope", "wrong")):
        answers = [
            httpx.post(f"{stack.url('prefect')}/api/deployments/filter", auth=login),
            httpx.get(
                f"{stack.url('mlflow')}/api/2.0/mlflow/experiments/get?experiment_id=0", auth=login
            ),
            httpx.get(f"{stack.url('s3')}/carscope/store/v1/entries/reachable", auth=login),
        ]
        assert {answer.status_code for answer in answers} <= {400, 401, 403}
    stored = f"http://127.0.0.1:{filer}/buckets/carscope/store/v1/entries/reachable"
    assert httpx.get(stored).status_code == 404  # it serves nothing over HTTP
    for port in (stack.inner_ports[n] for n in (1, 3, 5, 6)):
        trusting = ssl.create_default_context(cafile=stack.folder / "inner.pem")
        trusting.set_alpn_protocols(["h2"])
        plain = socket.create_connection(("127.0.0.1", port), timeout=30)
        with (
            pytest.raises(ssl.SSLError, match="CERTIFICATE_REQUIRED"),
            trusting.wrap_socket(plain, server_hostname="127.0.0.1") as secure,
        ):
            secure.recv(1)
    with pytest.raises(psycopg2.OperationalError, match="password"):
        psycopg2.connect(host="127.0.0.1", port=stack.ports["postgres"], user="carscope")
    for name in ("PREFECT_API_AUTH_STRING", "AWS_SECRET_ACCESS_KEY"):
        assert "credentials" in team.carscope("deploy", status=1, **{name: "a:wrong"}).stderr

    logs = [*team.root.glob("*.log"), *stack.folder.glob("*.log")]
    shown = [*team.printed, *(log.read_text(errors="replace") for log in logs)]
    shown += [team.log(run["id"]) + json.dumps(run) for run in team.runs()]
    shown += [
        json.dumps(team.ask(f"/{k}/filter")) for k in ("deployments", "automations", "artifacts")
    ]
    for run in team.recorded("carscope-digits") + team.recorded("carscope-audit-planted"):
        out = run_folder(f"runs:/{run.info.run_id}")
        shown += [str(run.data), *((out / n).read_text() for n in ("manifest.json", "report.html"))]
    assert len(logs) == 9
    for secret in [*stack.secrets.values(), "hook-token-51f3"]:
        assert [text[:200] for text in shown if secret in text] == []


def test_a_worker_stopped_with_ctrl_c_hands_its_step_on_at_once(team):
    run = team.submit("endless")
    (step,) = team.until(lambda: team.runs(name="train", state_type="RUNNING"))
    team.stop_worker("gpu-2", signal.SIGINT)
    assert team.ending(step["id"]) == ("CRASHED", "Worker gpu-2 was stopped.")
    assert "Traceback" not in team.output("gpu-2")
    (queued,) = team.until(lambda: team.runs(name="train", state_type="SCHEDULED"))
    team.ask(f"/flow_runs/{run}/set_state", state={"type": "CANCELLING"})
    assert [team.ending(ended)[0] for ended in (run, queued["id"])] == ["CANCELLED"] * 2


def test_a_worker_stops_and_leaves_the_run_once_another_build_is_deployed(team):
    steps = team.api.get("/deployments/name/carscope-step/cpu").json()["id"]
    team.api.patch(f"/deployments/{steps}", json={"version": "9.9+other"}).raise_for_status()
    run = team.submit("released")
    team.until(team.workers["cpu-1"].poll)
    assert team.workers.pop("cpu-1").returncode == 2
    assert "the deployments were made with 9.9+other" in team.output("cpu-1")
    assert team.runs(id=run, state_type="SCHEDULED", run_count=0)

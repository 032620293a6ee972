"""What deployments rest on, without the servers."""

import json
import os
import re
import shutil
import subprocess
import sys
from contextlib import nullcontext

import httpx
import pytest
import sqlalchemy
from mlflow import MlflowClient
from ruamel.yaml import YAML

from carscope import CarscopeError
from carscope.cli.main import main
from carscope.config.params import TrainParams
from carscope.pytorch.devices import device_fault
from carscope.readers.raw_files import SourceFile, SourceFolder
from carscope.storage.disk import DiskStore
from carscope.storage.keys import key_of
from carscope.storage.pruning import prune_mirror
from carscope.storage.store import Ref
from carscope.tasks.stored.files import StoredActivations, StoredRecipe
from carscope.team import snapshot
from carscope.team.asking import ask
from carscope.team.schedules import in_words, schedule_from
from carscope.team.serialisation import packed, unpacked
from carscope.tracking.location import Tracking, sqlite_uri
from carscope.tracking.record import _experiment
from carscope.util import retrying
from carscope.util.discovery import Code
from carscope.util.names import escape
from support import ROOT


def test_arguments_reach_a_worker_unchanged():
    ref = Ref({"b": "1", "a": "2"})
    recipe = StoredRecipe(
        Code("carscope.paper.cases.digits.network:digits"), ref, ref, TrainParams(epochs=3)
    )
    sent = [recipe, {"z": StoredActivations([ref], {"x": ref}), "ref": ("conv1", 1e-5, None, True)}]
    received = unpacked(json.loads(json.dumps(packed(sent))), None)
    assert received == sent
    assert key_of(received) == key_of(sent)


@pytest.mark.parametrize(
    "sent",
    [
        {"object": ["fractions:Fraction", {"dict": {}}]},
        {"object": ["carscope.storage.disk:Path", {"dict": {}}]},
        {"object": ["carscope.util.discovery:Code", {"dict": {"path": "fractions:Fraction"}}]},
        {"code": "fractions:Fraction"},
        {"code": "carscope.storage.disk:Path"},
    ],
)
def test_a_worker_loads_only_our_types_and_code(sent):
    with pytest.raises(CarscopeError, match="not one of carscope's types"):
        unpacked(sent, None)


def write(folder, names, text="x"):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def test_a_snapshot_reaches_a_worker_through_the_mirror(tmp_path):
    write(tmp_path, ["a b/猫.png"])
    files = {"a b/猫.png": tmp_path / "a b/猫.png"}
    url = (tmp_path / "shared").as_uri()
    key = snapshot.keep(DiskStore(tmp_path / "laptop", url), files)
    snapshot.restore(DiskStore(tmp_path / "worker", url), key, tmp_path / "copy")
    assert (tmp_path / "copy/a b/猫.png").read_text() == "x"


def test_a_cases_raw_files_keep_their_names_and_digests(tmp_path):
    write(tmp_path, ["rows.tsv", "birds/a/1.jpg", "birds/classes.txt"])
    sources = {
        "table/raw": SourceFile.at(tmp_path / "rows.tsv"),
        "birds": SourceFolder.at(tmp_path / "birds", ["classes.txt", "a/1.jpg"]),
    }
    store, copy = DiskStore(tmp_path / "store"), tmp_path / "copy"
    names = snapshot.restore(store, snapshot.keep(store, snapshot.source_files(sources)), copy)
    restored = snapshot.sources_in(copy, names)
    assert key_of(restored) == key_of(sources)
    assert [source.path.name for source in restored.values()] == ["rows.tsv", "birds"]


def test_work_outlives_a_mirror_that_is_down_and_is_shared_later(tmp_path):
    (tmp_path / "shared").write_text("a file, where the mirror needs a folder")
    store = DiskStore(tmp_path / "one", (tmp_path / "shared").as_uri())
    with pytest.raises(CarscopeError, match="Cannot use the store"):
        store.put("key", {"a.json": 1})
    (tmp_path / "shared").unlink()
    store.share("key")
    other = DiskStore(tmp_path / "two", (tmp_path / "shared").as_uri())
    assert other.read(store.get("key"), "a.json") == 1
    assert other.get("key") == store.get("key")


def test_only_a_passing_fault_is_waited_out(monkeypatch):
    def failing(*errors):
        pending = list(errors)

        def action():
            if pending:
                raise pending.pop()
            return "done"

        return retrying.with_retries(action, "It", lambda error: isinstance(error, ConnectionError))

    with pytest.raises(ConnectionError):
        failing(ConnectionError())
    monkeypatch.setattr(retrying, "_seconds", 0.2)
    assert failing(ConnectionError()) == "done"
    with pytest.raises(PermissionError):
        failing(PermissionError())
    with pytest.raises(ConnectionError):
        failing(ConnectionError(), ConnectionError())


def test_schedules():
    assert in_words(schedule_from(None, "90 M", None)) == "every 90m"
    assert in_words(schedule_from("0 2 * * mon", None, "Asia/Tokyo")) == (
        "at '0 2 * * mon' (Asia/Tokyo)"
    )


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--cron", "0 25 * * *"], "minute, hour"),
        (["--cron", "0 0 2 * * *"], "minute, hour"),
        (["--cron", "0 2 * * *", "--timezone", "Europe/Pariss"], "Did you mean 'Europe/Paris'"),
        (["--timezone", "UTC"], "goes with --cron"),
        (["--interval", "6"], "with s, m, h or d"),
        (["--wait", "1s"], "from 30s"),
        (["--webhook", "hooks.example.org"], "http://"),
    ],
)
def test_bad_flags_are_refused_before_any_server_is_asked(monkeypatch, capsys, words, message):
    assert main(["deploy", "digits", *words]) == 2
    assert "Set PREFECT_API_URL to" in capsys.readouterr().err
    for name in ("PREFECT_API_URL", "CARSCOPE_STORE", "MLFLOW_TRACKING_URI"):
        monkeypatch.setenv(name, "file:///unused")
    assert main(["deploy", "digits", *words]) == 2
    assert message in capsys.readouterr().err


def test_compose_has_checks_loopback_ports_and_no_default_password():
    text = (ROOT / "infra/compose.yaml").read_text()
    services = YAML(typ="safe").load(text)["services"]
    assert list(services) == ["postgres", "s3", "prefect", "mlflow", "cpu", "gpu"]
    stages = re.findall(r"^FROM .* AS (\w+)", (ROOT / "infra/Dockerfile").read_text(), re.M)
    for service in services.values():
        assert service["healthcheck"]["test"]
        assert all(port.startswith("127.0.0.1:") for port in service.get("ports", []))
        assert "image" in service or service["build"]["target"] in stages
        for name, value in service["environment"].items():
            assert ":?" in value or not re.search("PASSWORD|KEY$|AUTH", name)


def test_the_images_files_are_all_sent_to_docker():
    copied = re.findall(r"^COPY (.*) \S+$", (ROOT / "infra/Dockerfile").read_text(), re.M)
    allowed = re.findall(r"^!(.*)", (ROOT / "infra/Dockerfile.dockerignore").read_text(), re.M)
    for name in " ".join(copied).split():
        assert (ROOT / name).exists()
        assert any(pattern.startswith(name) for pattern in allowed)


@pytest.mark.skipif(not shutil.which("docker-compose"), reason="needs docker-compose")
def test_docker_compose_accepts_the_file_only_with_passwords(tmp_path):
    script = [sys.executable, ROOT / "infra/stack.py", "secrets", tmp_path / "secrets"]
    subprocess.run(script, check=True)
    assert subprocess.run(script, capture_output=True).returncode == 1
    (tmp_path / "empty").touch()
    command = ["docker-compose", "-f", ROOT / "infra/compose.yaml", "--env-file"]
    subprocess.run([*command, tmp_path / "secrets", "config", "--quiet"], check=True)
    refused = subprocess.run([*command, tmp_path / "empty", "config"], capture_output=True)
    assert b"run stack.py secrets" in refused.stderr


@pytest.mark.parametrize(("status", "waited"), [(500, True), (504, True), (401, False)])
def test_a_proxys_error_is_waited_out_and_a_refusal_is_not(monkeypatch, status, waited):
    monkeypatch.setattr(retrying, "_seconds", 5)
    request = httpx.Request("GET", "http://127.0.0.1/api")
    answers = [httpx.Response(code, request=request) for code in (200, status)]
    with nullcontext() if waited else pytest.raises(httpx.HTTPStatusError):
        ask(lambda: answers.pop().raise_for_status())
    assert len(answers) == (not waited)


def test_a_device_that_cannot_compute_is_named_with_its_remedy(monkeypatch):
    def no_kernel(*_):
        raise RuntimeError("CUDA error: no kernel image is available")

    assert device_fault("cpu") == ""
    monkeypatch.setattr("torch.conv2d", no_kernel)
    assert re.search("no kernel image.*CUDA 12.6", device_fault("cpu"))


def test_pruning_a_mirror_keeps_what_is_wanted_or_new_and_their_files(tmp_path):
    store = DiskStore(tmp_path / "one", (tmp_path / "shared").as_uri())
    for key, values in {"old": [1, 2], "deployed": [2, 3], "new": [4]}.items():
        store.put(key, {f"{n}.json": n for n in values})
    for path in (tmp_path / "shared").glob("*/*/*"):
        if path.name != "new":
            os.utime(path, (0, 0))
    assert prune_mirror(store.mirror, 1, {"deployed"}, lambda: None).entries == 1
    other = DiskStore(tmp_path / "two", (tmp_path / "shared").as_uri())
    assert [bool(other.get(key)) for key in ("old", "deployed", "new")] == [False, True, True]
    assert len(store.mirror.files("objects")) == 3


@pytest.mark.parametrize("name", ["my home", "é%20"])
def test_sqlalchemy_opens_the_very_file_that_is_named(tmp_path, name):
    uri = sqlite_uri(tmp_path / name)
    assert sqlalchemy.make_url(uri).database == str(tmp_path / name)
    assert Tracking(uri, tmp_path).database == tmp_path / name


def test_an_experiment_has_a_readable_name_unless_a_release_has_named_it(tmp_path):
    tracking = Tracking.configured(tmp_path)
    tracking.folder.mkdir()
    client = MlflowClient(tracking.uri)
    client.create_experiment("carscope-scan-old--20one", tmp_path.as_uri())

    def used_for(name):
        manifest = {"case": f"scan-{escape(name)}", "action": "scan", "name": name}
        return client.get_experiment(_experiment(client, tracking, manifest)).name

    assert used_for("old one") == "carscope-scan-old--20one"
    assert used_for("it's 新/1") == used_for("it's 新/1") == "carscope-scan-it's 新/1"


def test_the_doctor_passes_a_machine_with_no_servers(capsys):
    assert main(["doctor"]) == 0
    assert capsys.readouterr().out.split().count("ok") == 5

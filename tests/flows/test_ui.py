import json
import signal
import urllib.request

import pytest

from support import finish, manifest, run_small, servers_of, start, wait_for

pytestmark = pytest.mark.slow


def get(url):
    with urllib.request.urlopen(url, timeout=60) as response:
        return response.read()


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL], ids=["Ctrl-C", "kill -9"])
def test_both_uis_serve_a_run_and_stop_with_the_command(warm_home, tmp_path, how):
    ui, out = start(warm_home, "ui", "--no-browser"), tmp_path / "out"
    try:
        ui.stdout.readline()
        mlflow, prefect = (ui.stdout.readline().split()[1].partition("/#")[0] for _ in range(2))
        assert b"<html" in get(mlflow)
        assert b"<html" in get(prefect)
        run_small(warm_home, out, MLFLOW_TRACKING_URI=mlflow)
        run_id = manifest(out)["mlflow_run_id"]
        report = get(f"{mlflow}/get-artifact?run_uuid={run_id}&path=report.html")
        assert report == (out / "report.html").read_bytes()
        assert json.loads(get(f"{prefect}/api/health")) is True  # the run left it running
        assert "Nothing to compute" in run_small(warm_home, out, MLFLOW_TRACKING_URI=mlflow).stderr
    finally:
        ui.send_signal(how)
    finish(ui, status=0 if how == signal.SIGINT else -how)
    wait_for(lambda: not servers_of(warm_home), seconds=30)

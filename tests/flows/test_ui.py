import json
import shutil
import signal
import urllib.request

import httpx
import pytest
from playwright.sync_api import expect, sync_playwright

from support import finish, manifest, run_small, servers_of, start, wait_for

pytestmark = pytest.mark.slow


def get(url):
    with urllib.request.urlopen(url, timeout=60) as response:
        return response.read()


def see_the_flow(prefect, opened):
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.route(lambda url: not url.startswith((prefect, "file:")), lambda route: route.abort())
        page.goto(opened)
        page.get_by_role("link", name="Flows", exact=True).click(timeout=60_000)
        expect(page.get_by_text("carscope-run").first).to_be_visible(timeout=60_000)


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL], ids=["Ctrl-C", "kill -9"])
def test_both_uis_serve_a_run_and_stop_with_the_command(warm_home, tmp_path, how):
    ui, out = start(warm_home, "ui", "--no-browser"), tmp_path / "out"
    try:
        ui.stdout.readline()
        mlflow, signing_in = (ui.stdout.readline().split()[1] for _ in range(2))
        mlflow, prefect = mlflow.partition("/#")[0], signing_in.partition("/v2/")[0]
        assert httpx.post(f"{prefect}/api/flow_runs/filter").status_code == 401
        assert (warm_home / "prefect/password").stat().st_mode & 0o077 == 0
        assert b"<html" in get(mlflow)
        assert b"<html" in get(prefect)
        run_small(warm_home, out, MLFLOW_TRACKING_URI=mlflow)
        run_id = manifest(out)["mlflow_run_id"]
        report = get(f"{mlflow}/get-artifact?run_uuid={run_id}&path=report.html")
        assert report == (out / "report.html").read_bytes()
        assert json.loads(get(f"{prefect}/api/health")) is True  # the run left it running
        assert "Nothing to compute" in run_small(warm_home, out, MLFLOW_TRACKING_URI=mlflow).stderr
        if how == signal.SIGINT:
            see_the_flow(prefect, (warm_home / "prefect/open.html").as_uri())
    finally:
        ui.send_signal(how)
    finish(ui, status=0 if how == signal.SIGINT else -how)
    wait_for(lambda: not servers_of(warm_home), seconds=30)

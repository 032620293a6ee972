import json
import re
import shutil
import signal

import httpx
import pytest
from playwright.sync_api import expect, sync_playwright

from support import finish, manifest, run_small, servers_of, start, wait_for

pytestmark = pytest.mark.slow


def get(url, login=None):
    return httpx.get(url, auth=login, timeout=60).raise_for_status().content


def see_the_runs(home, mlflow, prefect, stored):
    """The browser starts with no password. ``stored`` was recorded before the server started."""
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        ours = (f"{mlflow}/", f"{prefect}/", "file:", "blob:")
        page.route(lambda url: not url.startswith(ours), lambda route: route.abort())
        page.goto(f"{mlflow}/sign-in#wrong")
        expect(page.get_by_text("Sign in with the address")).to_be_visible(timeout=60_000)

        page.goto(next(home.glob("mlflow/ui-*/open.html")).as_uri())
        expect(page.get_by_text("carscope-digits").first).to_be_visible(timeout=90_000)
        run = f"{stored['experiment_id']}/runs/{stored['run_id']}"
        page.goto(f"{mlflow}/#/experiments/{run}/artifacts")
        page.get_by_text("report.html").first.click(timeout=60_000)
        expect(page.frame_locator("iframe").locator("h1")).to_be_visible(timeout=60_000)

        page.goto((home / "prefect/open.html").as_uri())
        page.get_by_role("link", name="Flows", exact=True).click(timeout=60_000)
        expect(page.get_by_text("carscope-run").first).to_be_visible(timeout=60_000)


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL], ids=["Ctrl-C", "kill -9"])
def test_both_uis_serve_a_run_and_stop_with_the_command(warm_home, tmp_path, how):
    run_small(warm_home, out := tmp_path / "out")
    earlier, ui = manifest(out)["mlflow_run_id"], start(warm_home, "ui", "--no-browser")
    try:
        ui.stdout.readline()
        mlflow, prefect = (re.search(r"http://[\d.:]+", ui.stdout.readline())[0] for _ in range(2))
        assert httpx.post(f"{prefect}/api/flow_runs/filter").status_code == 401
        for private in ("prefect/password", "mlflow/password", "mlflow/ui-*/open.html"):
            assert next(warm_home.glob(private)).stat().st_mode & 0o077 == 0
        login = user, password = tuple((warm_home / "mlflow/password").read_text().split(":"))
        asked = f"{mlflow}/api/2.0/mlflow/runs/get?run_id={earlier}"
        for url in (mlflow, asked, f"{mlflow}/get-artifact?run_uuid={earlier}&path=report.html"):
            assert {httpx.get(url, auth=a).status_code for a in (None, (user, "wrong"))} == {401}
        assert httpx.post(f"{mlflow}/sign-in").status_code == 401
        stored = json.loads(get(asked, login))["run"]["info"]

        client = {
            "MLFLOW_TRACKING_URI": mlflow,
            "MLFLOW_TRACKING_USERNAME": user,
            "MLFLOW_TRACKING_PASSWORD": password,
        }
        run_small(warm_home, out, **client)
        run_id = manifest(out)["mlflow_run_id"]
        report = get(f"{mlflow}/get-artifact?run_uuid={run_id}&path=report.html", login)
        assert report == (out / "report.html").read_bytes()
        assert json.loads(get(f"{prefect}/api/health")) is True  # the run left it running
        assert "Nothing to compute" in run_small(warm_home, out, **client).stderr
        if how == signal.SIGINT:
            see_the_runs(warm_home, mlflow, prefect, stored)
        assert password not in next(warm_home.glob("mlflow/ui-*/server.log")).read_text()
    finally:
        ui.send_signal(how)
    finish(ui, status=0 if how == signal.SIGINT else -how)
    wait_for(lambda: not servers_of(warm_home), seconds=30)

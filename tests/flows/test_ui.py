import json
import os
import re
import shutil
import signal
from contextlib import contextmanager

import httpx
import pytest
from planted import write_project
from playwright.sync_api import expect, sync_playwright

from support import finish, manifest, servers_of, start, wait_for

pytestmark = pytest.mark.slow
NAME = "Planted {mark} in skin"
expect.set_options(timeout=300_000)


@contextmanager
def uis(home, ending):
    """The addresses of MLflow and Prefect. Both must stop with the command."""
    ui = start(home, "ui", "--no-browser")
    try:
        ui.stdout.readline()
        yield [re.search(r"http://[\d.:]+", ui.stdout.readline())[0] for _ in range(2)]
    finally:
        ui.send_signal(ending)
    finish(ui, status=0 if ending == signal.SIGINT else -ending)
    wait_for(lambda: not servers_of(home), seconds=120)


def get(url, login=None):
    return httpx.get(url, auth=login, timeout=300).raise_for_status().content


def photograph(page, name):
    if folder := os.environ.get("CARSCOPE_SCREENSHOTS"):
        page.screenshot(path=f"{folder}/{name}.png")


def see_the_runs(home, mlflow, prefect, run_name):
    """The browser starts with no password."""
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.set_default_timeout(300_000)
        ours = (f"{mlflow}/", f"{prefect}/", "file:", "blob:")
        page.route(lambda url: not url.startswith(ours), lambda route: route.abort())
        page.goto(f"{mlflow}/sign-in#wrong")
        expect(page.get_by_text("Sign in with the address")).to_be_visible()

        page.goto(next(home.glob("mlflow/ui-*/open.html")).as_uri())
        page.get_by_role("link", name=f"carscope-audit-{NAME}").click()
        expect(run := page.get_by_role("link", name=run_name)).to_be_visible()
        photograph(page, "runs")
        run.click()
        page.get_by_role("tab", name="Artifacts").click()
        page.get_by_text("report.html").first.click()
        link = (report := page.frame_locator("iframe")).locator("a.evidence").first
        evidence = report.locator(f"[id='{link.get_attribute('href')[1:]}']")
        expect(evidence).not_to_be_in_viewport()
        link.click()
        expect(evidence).to_be_in_viewport()
        photograph(page, "evidence")

        page.goto((home / "prefect/open.html").as_uri())
        page.get_by_role("link", name="Flows", exact=True).click()
        expect(page.get_by_text("carscope-audit").first).to_be_visible()
        photograph(page, "flows")


def test_both_uis_need_their_password_and_show_earlier_and_new_runs(tmp_path):
    home, out, spec = tmp_path / "home", tmp_path / "out", write_project(tmp_path, gates="[]")
    spec.write_text(spec.read_text().replace("name: planted", f"name: '{NAME}'"))

    def audit(**variables):
        return finish(start(home, "audit", spec, "--study", "verdicts", "--out", out, **variables))

    audit()
    earlier = manifest(out)
    with uis(home, signal.SIGINT) as (mlflow, prefect):
        assert httpx.post(f"{prefect}/api/flow_runs/filter").status_code == 401
        for private in ("prefect/password", "mlflow/password", "mlflow/ui-*/open.html"):
            assert next(home.glob(private)).stat().st_mode & 0o077 == 0
        assert home.stat().st_mode & 0o077 == 0
        login = user, password = tuple((home / "mlflow/password").read_text().split(":"))
        record = f"{mlflow}/api/2.0/mlflow/runs/get?run_id={earlier['mlflow_run_id']}"
        report = f"{mlflow}/get-artifact?path=report.html&run_uuid="
        for url in (mlflow, record, report + earlier["mlflow_run_id"]):
            assert {httpx.get(url, auth=a).status_code for a in (None, (user, "wrong"))} == {401}
        assert httpx.post(f"{mlflow}/sign-in").status_code == 401

        stored = json.loads(get(record, login))["run"]["info"]
        worked = sum(task["seconds"] for task in earlier["tasks"])
        assert int(stored["end_time"]) - int(stored["start_time"]) >= 1000 * worked
        prefect_login = tuple((home / "prefect/password").read_text().split(":"))
        (flow_run,) = httpx.post(f"{prefect}/api/flow_runs/filter", auth=prefect_login).json()
        assert re.fullmatch(rf"audit seed0 \w{{6}} {re.escape(NAME)}", flow_run["name"])
        see_the_runs(home, mlflow, prefect, stored["run_name"])

        client = {
            "MLFLOW_TRACKING_URI": mlflow,
            "MLFLOW_TRACKING_USERNAME": user,
            "MLFLOW_TRACKING_PASSWORD": password,
        }
        spec.write_text(spec.read_text().replace(NAME, "another"))
        audit(**client)
        logged = get(report + manifest(out)["mlflow_run_id"], login)
        assert logged == (out / "report.html").read_bytes()
        assert json.loads(get(f"{prefect}/api/health")) is True  # the run left it running
        assert "Nothing to compute" in audit(**client).stderr
        assert password not in next(home.glob("mlflow/ui-*/server.log")).read_text()


def test_both_uis_stop_after_kill_9(home):
    with uis(home, signal.SIGKILL) as (mlflow, prefect):
        assert get(f"{mlflow}/health") == b"OK"
        assert b"<html" in get(prefect)

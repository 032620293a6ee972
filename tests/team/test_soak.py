"""Scheduled runs on two workers, while each server and worker in turn is killed and restarted.

CARSCOPE_SOAK=1 runs the long version: 20 runs, and outages of up to three minutes.
"""

import os
import signal
import time
from datetime import UTC, datetime, timedelta

import pandas as pd
import psutil
import pytest
from runs import run_here

import carscope
from support import SMALL, SMALL_SETTINGS

pytestmark = pytest.mark.slow
# What is killed during each run, and for how many seconds.
FAULTS = [("prefect", 50), ("cpu", 0)]
if os.environ.get("CARSCOPE_SOAK"):
    every = ["prefect", "postgres", "s3", "mlflow", "cpu", "gpu"]
    FAULTS = [
        *zip(every, [180, 130, 60, 60, 60, 60], strict=True),
        *((name, 5) for name in every),
        *(("prefect", 0), ("postgres", 0), ("s3", 0), ("mlflow", 0)),
        *[("nothing", 0)] * 4,
    ]


def test_every_run_ends_as_an_undisturbed_one_does(team, tmp_path):
    for pool in ("cpu", "gpu"):
        team.start_worker(pool, pool)
    team.carscope("deploy", "digits", *SMALL, "--study", "accuracy", "--set", "layers=lin2")
    team.await_workers()
    deployment = team.deployment("digits")
    assert deployment["global_concurrency_limit"] is None

    def schedule(seed):
        target = deployment["parameters"]["target"]
        target = target | {"settings": target["settings"] | {"seed": seed}}
        due = {"scheduled_time": (datetime.now(UTC) + timedelta(seconds=2)).isoformat()}
        state = {"type": "SCHEDULED", "state_details": due}
        path = f"/deployments/{deployment['id']}/create_flow_run"
        return team.ask(path, state=state, parameters={"target": target})["id"]

    for seed, (name, seconds) in enumerate(FAULTS):
        steps, run = team.count(), schedule(seed)
        # Each fault comes at another point of its run.
        team.until(lambda: team.count() > steps + 1 + seed % 4, pause=0.5)  # noqa: B023
        if name in team.workers:
            team.stop_worker(name, signal.SIGKILL)
        elif name != "nothing":
            team.kill_server(name)
        until = time.monotonic() + seconds
        alone = run_here(
            tmp_path,
            "digits",
            ["accuracy"],
            settings=SMALL_SETTINGS | {"layers": "lin2", "seed": seed},
        )
        time.sleep(max(until - time.monotonic(), 0))
        if name in ("cpu", "gpu"):
            team.start_worker(name, name)
        else:
            team.stack.up([name])
        kind, message = team.ending(run)
        print(name, seconds, kind, message, flush=True)
        assert kind == "COMPLETED", f"{name}: {message}"
        recorded = carscope.load(f"runs:/{message.rstrip('.').rpartition(' ')[2]}")
        assert recorded.tables.keys() == alone.tables.keys()
        for table in alone.tables:
            pd.testing.assert_frame_equal(
                recorded.tables[table], alone.tables[table], check_exact=True
            )
        assert len(team.recorded("carscope-digits")) == seed + 1

    team.until(lambda: {r["state_type"] for r in team.runs()} <= {"COMPLETED", "CRASHED"})
    for worker in team.workers.values():
        # Its children are the fork server and a resource tracker, and runs are the former's.
        helpers = psutil.Process(worker.pid).children()
        team.until(lambda: not any(helper.children() for helper in helpers))  # noqa: B023

"""``carscope doctor``."""

import os
import secrets
from argparse import Namespace
from collections.abc import Callable
from functools import partial

from rich.console import Console
from rich.table import Table
from rich.text import Text

from carscope.config.environment import home
from carscope.errors import CarscopeError
from carscope.storage.disk import DiskStore
from carscope.team.build import this_build
from carscope.team.names import WorkPool
from carscope.tracking.calls import call_mlflow
from carscope.tracking.location import Tracking
from carscope.util.wording import counted, listed, redacted, size_of

LEAST_DISK = 2e9  # bytes


def main(arguments: Namespace) -> None:
    table, failed = Table("Check", "Result", "Detail", box=None), []

    def run(name: str, check: Callable[[], str]) -> None:
        try:
            result, detail = "ok", check()
        except (CarscopeError, OSError) as error:
            remedy = f". Check the permissions of {home()}." * isinstance(error, OSError)
            result, detail = "FAILED", f"{error}{remedy}"
            failed.append(name)
        table.add_row(name, result, Text(redacted(detail), overflow="fold"))

    run("Device", _device)
    run("Disk", _disk)
    run("Store", _store)
    run("MLflow", _mlflow)
    run("Prefect", _prefect)
    if os.getenv("PREFECT_API_URL") and "Prefect" not in failed:
        for pool in WorkPool:
            run(f"{pool} pool", partial(_pool, pool))
    Console().print(table)
    if failed:
        raise CarscopeError(f"{counted(len(failed), 'check')} failed: {listed(failed)}.")


def _device() -> str:
    from carscope.pytorch.devices import choose_device, describe_hardware, device_fault

    if fault := device_fault(device := choose_device("auto")):
        raise CarscopeError(fault)
    return f"{device}: {describe_hardware(device)}"


def _disk() -> str:
    free, where = DiskStore.in_home(home()).free_space()
    if free < LEAST_DISK:
        raise CarscopeError(f"Only {size_of(free)} is free for {where}.")
    return f"{size_of(free)} is free in {home()}"


def _store() -> str:
    store, key = DiskStore.in_home(home()), f"doctor-{secrets.token_hex(8)}"
    written = store.put(key, {"check.json": key})
    if store.mirror and store.fetch(key) is None:
        raise CarscopeError("What was written cannot be read. Let these credentials read as well.")
    store.forget(key, {*written.files.values()})
    return f"Wrote, read and deleted a file in {os.getenv('CARSCOPE_STORE') or store.folder}"


def _mlflow() -> str:
    tracking = Tracking.configured(home())
    if tracking.database and not tracking.database.exists():
        return f"The first run will make {tracking.database}"
    from mlflow import MlflowClient

    call_mlflow(
        lambda: MlflowClient(tracking.uri).search_experiments(max_results=1),
        lambda reason: CarscopeError(
            f"Cannot use {tracking.uri}: {reason}. Check the server and MLFLOW_TRACKING_URI."
        ),
    )
    return tracking.uri


def _prefect() -> str:
    from carscope.services.prefect_server import Prefect

    if not (url := os.getenv("PREFECT_API_URL")):
        return (
            "PREFECT_API_URL is not set, so runs start a private server, and there are no workers"
        )
    Prefect(url, None).wait()
    return url


def _pool(pool: WorkPool) -> str:
    from prefect.client.orchestration import get_client

    from carscope.team.pools import deployed_build, live_workers

    with get_client(sync_client=True) as client:
        workers, wanted = live_workers(client, pool), deployed_build(client) or this_build()
    if not workers:
        raise CarscopeError(f"No worker serves it. Start one with 'carscope worker --pool {pool}'.")
    builds = ", ".join(f"{name} has {build}" for name, build in workers.items())
    if {*workers.values()} != {wanted}:
        raise CarscopeError(f"{builds}, and the deployments need {wanted}. Restart them on that.")
    return builds

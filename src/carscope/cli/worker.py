"""``carscope worker``."""

import asyncio
import os
import socket
from argparse import Namespace
from pathlib import Path
from tempfile import TemporaryDirectory

from carscope.config.environment import home, set_defaults
from carscope.errors import CarscopeError, InputError, require_count
from carscope.team.build import WorkerInfo, this_build
from carscope.team.connection import connect, require_settings
from carscope.team.names import GPU, WorkPool

PACE = {"PREFECT_FLOWS_HEARTBEAT_FREQUENCY": "30", "PREFECT_WORKER_HEARTBEAT_SECONDS": "10"}


def main(arguments: Namespace) -> None:
    set_defaults(PACE)
    require_settings()
    require_count("--limit", arguments.limit)
    pool, folder, build = WorkPool(arguments.pool), home(), this_build()
    name = arguments.name or f"{socket.gethostname()}-{pool}-{os.getpid()}"
    if {"/", "%"} & set(name):
        raise InputError("--name cannot hold / or %. Choose another.")
    os.environ["CARSCOPE_HOME"] = str(folder)  # each flow works in a folder of its own
    connect(folder)
    from prefect.client.orchestration import get_client

    from carscope.team import forking, pools, worker

    with get_client(sync_client=True) as client:
        pools.require_build(pools.deployed_build(client), build)
        pools.ensure_pool(client, pool)
    device, fault = forking.start_forks("auto" if pool == GPU else "cpu")
    if fault:
        raise CarscopeError(fault)
    if pool == GPU and device == "cpu":
        if not arguments.allow_cpu:
            raise InputError(
                "PyTorch finds no GPU here. Check the driver and PyTorch's build, or add "
                "--allow-cpu to do the gpu pool's work on the CPU."
            )
        print("PyTorch finds no GPU here, so the gpu pool's work will run on the CPU.")
    print(f"Serving the {pool} pool on {device}, with carscope {build}.", flush=True)
    identity = WorkerInfo(name, device, build)
    # Beside the store, so that a deployment's files can be links to it.
    with TemporaryDirectory(prefix="work-", dir=folder, ignore_cleanup_errors=True) as scratch:
        try:
            asyncio.run(worker.serve(pool, arguments.limit, identity, Path(scratch)))
        except* CarscopeError as errors:
            raise _first(errors) from None


def _first(error: BaseException) -> BaseException:
    return _first(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error

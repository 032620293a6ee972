"""``carscope worker``."""

import asyncio
import os
import signal
import socket
import subprocess
import sys
from argparse import Namespace
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from carscope.config import environment
from carscope.config.home import home
from carscope.errors import CarscopeError, InputError, require_count
from carscope.team.build import this_build
from carscope.team.connection import connect, require_settings
from carscope.team.names import GPU, WorkPool
from carscope.team.worker_info import WorkerInfo

PACE = {  # in seconds
    "PREFECT_FLOWS_HEARTBEAT_FREQUENCY": "30",
    "PREFECT_WORKER_HEARTBEAT_SECONDS": "10",
    "PREFECT_WORKER_QUERY_SECONDS": "1",
}
FIND_DEVICE = """
from carscope.pytorch.devices import choose_device, device_fault
device = choose_device("auto")
print(device, device_fault(device))
"""


def main(arguments: Namespace) -> None:
    environment.set_defaults()
    environment.set_defaults(PACE)
    require_settings()
    require_count("--limit", arguments.limit)
    pool, folder = WorkPool(arguments.pool), home()
    name = arguments.name or f"{socket.gethostname()}-{pool}-{os.getpid()}"
    if {"/", "%"} & set(name):
        raise InputError("--name cannot hold / or %. Choose another.")
    worker_info = WorkerInfo(
        name, _gpu(arguments.allow_cpu) if pool == GPU else "cpu", this_build()
    )
    os.environ["CARSCOPE_HOME"] = str(folder)  # each flow works in a folder of its own
    connect(folder)
    from prefect.client.orchestration import get_client

    from carscope.team.pools import announce, ensure_pool, require_build

    with get_client(sync_client=True) as client:
        require_build(client, worker_info.build)
        ensure_pool(client, pool)
        announce(client, name, worker_info.build)
    print(
        f"Serving the {pool} pool on {worker_info.device}, with carscope {worker_info.build}.",
        flush=True,
    )
    # Beside the store, so that a deployment's files can be links to it.
    with TemporaryDirectory(prefix="work-", dir=folder, ignore_cleanup_errors=True) as scratch:
        try:
            asyncio.run(_until_stopped(pool, arguments.limit, worker_info, Path(scratch)))
        except* CarscopeError as errors:
            raise _first(errors) from None


async def _until_stopped(pool: str, limit: int, worker_info: WorkerInfo, scratch: Path) -> None:
    from carscope.team.worker import serve

    work = asyncio.ensure_future(serve(pool, limit, worker_info, scratch))
    for stop in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(stop, work.cancel)
    with suppress(asyncio.CancelledError):
        await work


def _gpu(allow_cpu: bool) -> str:
    # In another process, as this one never needs PyTorch's memory. Ctrl-C must not reach it.
    words = [sys.executable, "-P", "-c", FIND_DEVICE]
    printed = subprocess.check_output(words, text=True, start_new_session=True)
    device, _, fault = printed.strip().partition(" ")
    if fault:
        raise CarscopeError(fault)
    if device == "cpu":
        if not allow_cpu:
            raise InputError(
                "PyTorch finds no GPU here. Check the driver and PyTorch's build, or add "
                "--allow-cpu to do the gpu pool's work on the CPU."
            )
        print("PyTorch finds no GPU here, so the gpu pool's work will run on the CPU.", flush=True)
    return device


def _first(error: BaseException) -> BaseException:
    return _first(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error

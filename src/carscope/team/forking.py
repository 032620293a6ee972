"""Executing each flow run in a process forked from one that has imported the libraries."""

import multiprocessing
import os
import signal
import tempfile
import threading
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import forkserver
from uuid import UUID

from prefect.context import SyncClientContext
from prefect.flow_engine import load_flow_run, run_flow

from carscope.services.prefect_server import send_last_events
from carscope.team.build import WORKER, WorkerInfo
from carscope.team.names import FLOWS
from carscope.util.discovery import Code

FORKS = multiprocessing.get_context("forkserver")


def start_forks(device: str) -> tuple[str, str]:
    """Import the libraries, and try ``device`` in a fork. Return its name, and any fault."""
    FORKS.set_forkserver_preload(["carscope.team.preload"])
    # The forks inherit this. On Ctrl-C, the worker ends them and hands their runs on.
    handler = signal.signal(signal.SIGINT, signal.SIG_IGN)
    forkserver.ensure_running()
    signal.signal(signal.SIGINT, handler)
    with ProcessPoolExecutor(1, FORKS) as fork:
        return fork.submit(_try_device, device).result()


def execute(flow_run_id: UUID, scratch: str, worker: WorkerInfo) -> None:
    threading.Thread(target=_die_with_worker, daemon=True).start()
    os.chdir(scratch)
    tempfile.tempdir = scratch
    WORKER.set(worker)
    try:
        with SyncClientContext.get_or_create():
            flow_run = load_flow_run(flow_run_id)
            # By its queue, so that the server cannot name other code to load.
            flow = Code(FLOWS[str(flow_run.work_queue_name)]).load()
            run_flow(flow, flow_run=flow_run, return_type="state")
    finally:
        send_last_events()


def _try_device(wanted: str) -> tuple[str, str]:
    from carscope.pytorch.devices import choose_device, device_fault

    device = choose_device(wanted)
    return device, device_fault(device)


def _die_with_worker() -> None:
    """Exit when the worker dies. An orphan would hold the GPU, with nobody to stop it."""
    if worker := multiprocessing.parent_process():
        worker.join()
        os._exit(1)

"""Executing one flow run, in a process forked from one that has imported the libraries."""

import multiprocessing
import os
import tempfile
import threading
from contextlib import suppress
from uuid import UUID

from prefect.flow_engine import load_flow, load_flow_run, run_flow

from carscope.services.prefect_server import send_last_events
from carscope.team.worker_info import WORKER, WorkerInfo


def execute(flow_run_id: UUID, scratch: str, worker_info: WorkerInfo) -> None:
    threading.Thread(target=_die_with_worker, daemon=True).start()
    os.chdir(scratch)
    tempfile.tempdir = scratch
    WORKER.set(worker_info)
    try:
        flow_run = load_flow_run(flow_run_id)
        with suppress(KeyboardInterrupt):
            run_flow(load_flow(flow_run), flow_run=flow_run, return_type="state")
    finally:
        send_last_events()


def _die_with_worker() -> None:
    """Exit when the worker dies. An orphan would hold the GPU, with nobody to stop it."""
    if worker := multiprocessing.parent_process():
        worker.join()
        os._exit(1)

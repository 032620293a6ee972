"""A Prefect worker that forks each flow run, and so starts it in a fraction of a second."""

import asyncio
import multiprocessing
import os
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import Any

import anyio
import httpx
from prefect.client.orchestration import PrefectClient, get_client
from prefect.client.schemas.objects import FlowRun
from prefect.exceptions import ObjectNotFound
from prefect.states import Cancelled
from prefect.workers.base import BaseJobConfiguration, BaseWorker, BaseWorkerResult

from carscope.team import flow_process
from carscope.team.asking import is_outage
from carscope.team.names import PULSE, RUNS, STEPS, WORKER_TYPE
from carscope.team.pools import require_build
from carscope.team.recovery import end_steps, hand_on, pulse, watch_for_lost_runs
from carscope.team.worker_info import WorkerInfo
from carscope.util.wording import printable

GRACE = 10  # seconds
FORKS = multiprocessing.get_context("forkserver")


class Worker(BaseWorker[BaseJobConfiguration, Any, BaseWorkerResult]):
    type = WORKER_TYPE
    job_configuration = BaseJobConfiguration

    def __init__(
        self, pool: str, queue: str, limit: int | None, worker_info: WorkerInfo, scratch: Path
    ) -> None:
        name = worker_info.name if queue == STEPS else f"{worker_info.name} ({queue})"
        super().__init__(pool, [queue], name, prefetch_seconds=0, limit=limit)
        self._worker_info, self._scratch = worker_info, scratch

    async def get_and_submit_flow_runs(self) -> list[FlowRun]:
        with _through_outages():
            return await super().get_and_submit_flow_runs()
        return []

    async def sync_with_backend(self) -> None:
        with _through_outages():
            await super().sync_with_backend()

    async def _submit_scheduled_flow_runs(self, flow_run_response: list[Any]) -> list[FlowRun]:
        if flow_run_response:  # another version may have been deployed since this one started
            with get_client(sync_client=True) as client:
                require_build(client, self._worker_info.build)
        return await super()._submit_scheduled_flow_runs(flow_run_response)

    async def run(
        self, flow_run: FlowRun, configuration: BaseJobConfiguration, task_status: Any = None
    ) -> BaseWorkerResult:
        started = time.monotonic()
        _say(f"{flow_run.name}: started")
        with tempfile.TemporaryDirectory(dir=self._scratch, ignore_cleanup_errors=True) as scratch:
            arguments = flow_run.id, scratch, self._worker_info
            process = FORKS.Process(target=flow_process.execute, args=arguments)
            try:
                await _start(process, flow_run)
                task_status.started(process.pid)
                await self._attend(process, flow_run)
            except asyncio.CancelledError:
                if process.is_alive():
                    process.kill()
                with anyio.move_on_after(GRACE, shield=True), suppress(Exception):
                    await self._settle(flow_run, f"Worker {self.name} was stopped.")
                raise
        # If the server is down now, the run falls silent and is handed on when it is back.
        with suppress(httpx.HTTPError, ObjectNotFound):
            await self._settle(flow_run, f"Its process ended with status {process.exitcode}.")
            if state := (await self.client.read_flow_run(flow_run.id)).state:
                outcome = f"{state.name} after {time.monotonic() - started:.0f} s."
                _say(f"{flow_run.name}: {outcome} {state.message or ''}")
        return BaseWorkerResult(identifier=str(process.pid), status_code=0)

    async def _settle(self, flow_run: FlowRun, reason: str) -> None:
        """After its process has gone, leave neither the run nor its steps waiting."""
        now = await self.client.read_flow_run(flow_run.id)
        if now.state and (now.state.is_running() or now.state.is_pending()):
            await hand_on(self.client, now, reason)
        elif now.state and now.state.is_final() and now.work_queue_name == RUNS:
            await end_steps(self.client, now, running=False)

    async def _attend(self, process: BaseProcess, flow_run: FlowRun) -> None:
        """Wait for the process, and end it if the server has given up on its run."""
        while not await _ends_within(process, PULSE):
            # A new client, as one that has connected before backs off for up to a minute.
            async with get_client() as client:
                with suppress(httpx.HTTPError):
                    await _check_on(client, process, flow_run)


async def _start(process: BaseProcess, flow_run: FlowRun) -> None:
    """The first start imports the libraries, which on a busy machine would pass for a death."""
    starting = asyncio.ensure_future(asyncio.to_thread(process.start))
    while not (await asyncio.wait([starting], timeout=PULSE))[0]:
        async with get_client() as client:
            with suppress(httpx.HTTPError, ObjectNotFound):
                await pulse(client, flow_run.id)
    starting.result()


async def _check_on(client: PrefectClient, process: BaseProcess, flow_run: FlowRun) -> None:
    try:
        state = (await client.read_flow_run(flow_run.id)).state
    except ObjectNotFound:
        process.kill()
        return
    if state and (state.is_cancelling() or state.is_cancelled()):
        process.kill()  # asked to end, it would report a crash
        await end_steps(client, flow_run, running=True)
        if state.is_cancelling():
            await client.set_flow_run_state(flow_run.id, Cancelled(), force=True)
    elif state and (state.is_crashed() or state.is_scheduled()):
        process.kill()
    else:
        await pulse(client, flow_run.id)


async def serve(pool: str, limit: int, worker_info: WorkerInfo, scratch: Path) -> None:
    FORKS.set_forkserver_preload(["carscope.team.preload"])
    steps = Worker(pool, STEPS, limit, worker_info, scratch)
    checked = "PREFECT_WORKER_WEBSERVER_PORT" in os.environ
    async with anyio.create_task_group() as group:
        group.start_soon(partial(steps.start, with_healthcheck=checked, printer=_say))
        runs = Worker(pool, RUNS, None, worker_info, scratch)
        group.start_soon(partial(runs.start, printer=lambda line: None))
        group.start_soon(watch_for_lost_runs)


@contextmanager
def _through_outages() -> Iterator[None]:
    """Prefect's worker would give up after a dozen failures, and end its steps with it."""
    try:
        yield
    except httpx.HTTPError as error:
        if not is_outage(error):
            raise


async def _ends_within(process: BaseProcess, seconds: float) -> bool:
    deadline = time.monotonic() + seconds
    while process.is_alive() and time.monotonic() < deadline:
        await asyncio.sleep(0.1)
    return not process.is_alive()


def _say(line: str) -> None:
    print(time.strftime("%F %T"), printable(line.strip()), flush=True)

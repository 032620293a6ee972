"""A Prefect worker that forks each flow run, and so starts it in a fraction of a second."""

import asyncio
import multiprocessing
import os
import tempfile
import time
from contextlib import suppress
from functools import partial
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import Any

import anyio
import httpx
from prefect.client.orchestration import get_client
from prefect.client.schemas.filters import FlowRunFilter
from prefect.client.schemas.objects import FlowRun
from prefect.exceptions import ObjectNotFound
from prefect.states import Cancelled, Cancelling, Crashed
from prefect.workers.base import BaseJobConfiguration, BaseWorker, BaseWorkerResult

from carscope.team import flow_process
from carscope.team.names import CPU, RUNS, STEPS, WORKER_TYPE
from carscope.team.pools import require_build
from carscope.team.worker_info import WorkerInfo
from carscope.util.wording import printable

CHECK_INTERVAL, GRACE = 5, 10  # seconds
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
        try:
            return await super().get_and_submit_flow_runs()
        except httpx.TransportError:  # Prefect's worker would give up, and end its steps with it
            return []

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
                await asyncio.to_thread(process.start)
                task_status.started(process.pid)
                await self._attend(process, flow_run)
            except asyncio.CancelledError:
                if process.is_alive():
                    process.kill()
                with anyio.move_on_after(GRACE, shield=True), suppress(Exception):
                    stopped: Any = Crashed(message=f"Worker {self.name} was stopped.")
                    await self.client.set_flow_run_state(flow_run.id, stopped)
                raise
        with suppress(httpx.HTTPError, ObjectNotFound):
            if state := (await self.client.read_flow_run(flow_run.id)).state:
                outcome = f"{state.name} after {time.monotonic() - started:.0f} s."
                _say(f"{flow_run.name}: {outcome} {state.message or ''}")
        return BaseWorkerResult(identifier=str(process.pid), status_code=process.exitcode or 0)

    async def _attend(self, process: BaseProcess, flow_run: FlowRun) -> None:
        """Wait for the process, and end it if the server has given up on its run."""
        while not await _ends_within(process, CHECK_INTERVAL):
            try:
                state = (await self.client.read_flow_run(flow_run.id)).state
            except ObjectNotFound:
                state = Cancelled()
            except httpx.HTTPError:
                continue
            if state and (state.is_cancelling() or state.is_cancelled()):
                process.kill()  # asked to end, it would report a crash
                await self._cancel_steps(flow_run)
                if state.is_cancelling():
                    await self.client.set_flow_run_state(flow_run.id, Cancelled(), force=True)
            elif state and state.is_crashed():
                process.terminate()
                if not await _ends_within(process, GRACE):
                    process.kill()

    async def _cancel_steps(self, flow_run: FlowRun) -> None:
        """Mark the run's steps as cancelling. Each step's own worker then ends it."""
        own = FlowRunFilter.model_validate({"parent_flow_run_id": {"any_": [flow_run.id]}})
        for step in await self.client.read_flow_runs(flow_run_filter=own):
            if step.state and not step.state.is_final():
                cancelling: Any = Cancelling(message="Its run was cancelled.")
                await self.client.set_flow_run_state(step.id, cancelling)


async def serve(pool: str, limit: int, worker_info: WorkerInfo, scratch: Path) -> None:
    FORKS.set_forkserver_preload(["carscope.team.preload"])
    steps = Worker(pool, STEPS, limit, worker_info, scratch)
    checked = "PREFECT_WORKER_WEBSERVER_PORT" in os.environ
    async with anyio.create_task_group() as group:
        group.start_soon(partial(steps.start, with_healthcheck=checked, printer=_say))
        if pool == CPU:
            runs = Worker(pool, RUNS, None, worker_info, scratch)
            group.start_soon(partial(runs.start, printer=lambda line: None))


async def _ends_within(process: BaseProcess, seconds: float) -> bool:
    deadline = time.monotonic() + seconds
    while process.is_alive() and time.monotonic() < deadline:
        await asyncio.sleep(0.1)
    return not process.is_alive()


def _say(line: str) -> None:
    print(time.strftime("%F %T"), printable(line.strip()), flush=True)

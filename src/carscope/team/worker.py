"""A Prefect worker that forks each flow run, and so starts it in a fraction of a second."""

import asyncio
import os
import signal
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import Any

import anyio
import httpx
from prefect.client.orchestration import get_client
from prefect.client.schemas.objects import FlowRun
from prefect.exceptions import ObjectNotFound
from prefect.settings import (
    PREFECT_CLIENT_MAX_RETRIES,
    PREFECT_WORKER_QUERY_SECONDS,
    temporary_settings,
)
from prefect.states import AwaitingRetry
from prefect.workers.base import BaseJobConfiguration, BaseWorker, BaseWorkerResult

from carscope.errors import InputError
from carscope.team.asking import is_outage
from carscope.team.build import WorkerInfo
from carscope.team.forking import FORKS, execute
from carscope.team.names import CPU, PULSE, RUNS, STEP_FLOW, STEPS, WORKER_TYPE
from carscope.team.pools import name_for_runs, require_build
from carscope.team.recovery import pulse, settle, watch_for_lost_runs
from carscope.util.wording import printable

GRACE = 10  # seconds
POLL = {RUNS: 3, STEPS: 1}  # seconds. A run waits for a worker once, and for one at every step.
# Retries back off for up to a minute, which would delay a pulse and hide an outage.
NO_RETRIES: dict[Any, int] = {PREFECT_CLIENT_MAX_RETRIES: 0}


class Worker(BaseWorker[BaseJobConfiguration, Any, BaseWorkerResult]):
    """Serves one queue of a pool."""

    type = WORKER_TYPE
    job_configuration = BaseJobConfiguration

    def __init__(
        self, pool: str, queue: str, limit: int | None, identity: WorkerInfo, scratch: Path
    ) -> None:
        name = identity.name if queue == STEPS else name_for_runs(identity)
        super().__init__(pool, [queue], name, prefetch_seconds=0, limit=limit)
        self.queue, self.identity, self.scratch = queue, identity, scratch
        self.outdated: InputError | None = None

    async def serve(self) -> None:
        is_checked = self.queue == RUNS and "PREFECT_WORKER_WEBSERVER_PORT" in os.environ
        say = _say if self.queue == STEPS else lambda line: None
        with temporary_settings(set_defaults={PREFECT_WORKER_QUERY_SECONDS: POLL[self.queue]}):
            await self.start(with_healthcheck=is_checked, printer=say)

    async def get_and_submit_flow_runs(self) -> list[FlowRun]:
        if self.outdated:
            raise self.outdated
        if self.queue == RUNS or self.limiter.available_tokens:
            with _through_outages():
                return await super().get_and_submit_flow_runs()
        return []

    async def sync_with_backend(self) -> None:
        with _through_outages():
            await super().sync_with_backend()

    async def run(
        self, flow_run: FlowRun, configuration: BaseJobConfiguration, task_status: Any = None
    ) -> BaseWorkerResult:
        started = time.monotonic()
        try:
            await self._require_deployed_build()
            _say(f"{flow_run.name}: started")
            ended = f"Its process ended with status {await self._execute(flow_run, task_status)}."
            state = await settle(self.client, flow_run.id, ended)
            outcome = f"{state.name} after {time.monotonic() - started:.0f} s."
            _say(f"{flow_run.name}: {outcome} {state.message or ''}")
        except InputError as error:
            task_status.started()
            await self.client.set_flow_run_state(flow_run.id, AwaitingRetry(), force=True)
            self.outdated = error  # for the next poll to raise, as Prefect would only log it here
        except (httpx.HTTPError, ObjectNotFound):
            pass  # the run falls silent, and is handed on when the server is back
        except asyncio.CancelledError:
            with anyio.move_on_after(GRACE, shield=True), suppress(Exception):
                await settle(self.client, flow_run.id, f"Worker {self.identity.name} was stopped.")
            raise
        return BaseWorkerResult(identifier=str(os.getpid()), status_code=0)

    async def _require_deployed_build(self) -> None:
        """Check again for each run, as another build may have been deployed since the start."""
        with suppress(ObjectNotFound):
            steps = await self.client.read_deployment_by_name(f"{STEP_FLOW}/{CPU}")
            require_build(steps.version, self.identity.build)

    async def _execute(self, flow_run: FlowRun, task_status: Any) -> int | None:
        """Run it in a fork until it ends or the server gives up on it. Return the exit status."""
        with tempfile.TemporaryDirectory(dir=self.scratch, ignore_cleanup_errors=True) as scratch:
            process = FORKS.Process(target=execute, args=(flow_run.id, scratch, self.identity))
            process.start()
            task_status.started(process.pid)
            try:
                with temporary_settings(NO_RETRIES):
                    while not await _ends_within(process, PULSE):
                        if not await pulse(self.client, flow_run.id):
                            break
            finally:
                process.kill()  # asked to end, it would report a crash
                process.join(GRACE)
        return process.exitcode


async def serve(pool: str, limit: int, identity: WorkerInfo, scratch: Path) -> None:
    """Take the pool's whole runs, and ``limit`` steps at a time, until Ctrl-C or SIGTERM."""
    # The server closes an idle connection after about one pulse, which would pass for an outage.
    unpooled = {"limits": httpx.Limits(max_keepalive_connections=0)}
    async with get_client(httpx_settings=unpooled) as watcher, anyio.create_task_group() as group:
        for stop in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(stop, group.cancel_scope.cancel)
        group.start_soon(Worker(pool, STEPS, limit, identity, scratch).serve)
        group.start_soon(Worker(pool, RUNS, None, identity, scratch).serve)
        with temporary_settings(NO_RETRIES):
            await watch_for_lost_runs(watcher)


@contextmanager
def _through_outages() -> Iterator[None]:
    """Ignore an outage. Prefect's worker would exit after a dozen failures, ending its steps."""
    try:
        yield
    except httpx.HTTPError as error:
        if not is_outage(error):
            raise


async def _ends_within(process: BaseProcess, seconds: float) -> bool:
    with anyio.move_on_after(seconds):
        await anyio.wait_readable(process.sentinel)
    return not process.is_alive()


def _say(line: str) -> None:
    print(time.strftime("%F %T"), printable(line.strip()), flush=True)

"""Noticing runs and steps that have lost their worker, and giving them to another.

A worker changes a label on each of its flow runs every few seconds, and every worker watches those
labels. Prefect's own leases and automations go by the clock, so they would count the time that the
server itself was down.
"""

import asyncio
import secrets
from typing import Any
from uuid import UUID

import httpx
from prefect.client.orchestration import PrefectClient, get_client
from prefect.client.schemas.filters import FlowRunFilter, WorkPoolFilter
from prefect.client.schemas.objects import FlowRun
from prefect.exceptions import ObjectNotFound
from prefect.states import AwaitingRetry, Cancelled, Cancelling, Crashed

from carscope.team.names import ATTEMPTS, PULSE, RUNS, SILENCE, WorkPool

LABEL = "carscope.pulse"
TAKEN = FlowRunFilter.model_validate({"state": {"type": {"any_": ["PENDING", "RUNNING"]}}})
OUR_POOLS = WorkPoolFilter.model_validate({"name": {"any_": [*WorkPool]}})


async def pulse(client: PrefectClient, run: UUID) -> None:
    await client.update_flow_run_labels(run, {LABEL: secrets.token_hex(4)})


async def watch_for_lost_runs() -> None:
    silent: dict[tuple[Any, ...], int] = {}  # seconds, by a run and its last signs of life
    while True:
        await asyncio.sleep(PULSE)
        try:
            # A new client does not retry, and so cannot hide an outage.
            async with get_client() as client:
                runs = await client.read_flow_runs(
                    flow_run_filter=TAKEN, work_pool_filter=OUR_POOLS
                )
                signs = {(run.id, run.state_id, run.labels.get(LABEL)): run for run in runs}
                silent = {sign: silent.get(sign, -PULSE) + PULSE for sign in signs}
                for sign in (sign for sign, seconds in silent.items() if seconds >= SILENCE):
                    await hand_on(
                        client, signs[sign], f"Its worker has been silent for {SILENCE} s."
                    )
        except (httpx.HTTPError, ObjectNotFound):
            silent = {}


async def hand_on(client: PrefectClient, run: FlowRun, reason: str) -> None:
    """A whole run goes back in its queue. A step crashes, and its run sends it again."""
    is_whole = run.work_queue_name == RUNS
    again = is_whole and run.run_count < ATTEMPTS
    state: Any = AwaitingRetry(message=reason) if again else Crashed(message=reason)
    await client.set_flow_run_state(run.id, state, force=again)
    if is_whole and not again:
        await end_steps(client, run, running=False)


async def end_steps(client: PrefectClient, run: FlowRun, *, running: bool) -> None:
    """Cancel the run's queued steps. If ``running``, each other step's worker then ends it too."""
    own = FlowRunFilter.model_validate({"parent_flow_run_id": {"any_": [run.id]}})
    for step in await client.read_flow_runs(flow_run_filter=own):
        if step.state and not step.state.is_final() and (running or step.state.is_scheduled()):
            ending: Any = Cancelled if step.state.is_scheduled() else Cancelling
            await client.set_flow_run_state(step.id, ending(message="Its run has ended."))

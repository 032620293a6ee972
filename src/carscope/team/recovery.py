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
from prefect.client.orchestration import PrefectClient
from prefect.client.schemas.filters import FlowRunFilter, WorkPoolFilter
from prefect.client.schemas.objects import State
from prefect.exceptions import ObjectNotFound
from prefect.states import AwaitingRetry, Cancelled, Cancelling, Crashed

from carscope.team.names import ATTEMPTS, PULSE, RUNS, SILENCE, WorkPool

LABEL = "carscope.pulse"
TAKEN = FlowRunFilter.model_validate({"state": {"type": {"any_": ["PENDING", "RUNNING"]}}})
OUR_POOLS = WorkPoolFilter.model_validate({"name": {"any_": [*WorkPool]}})


async def pulse(client: PrefectClient, run_id: UUID) -> bool:
    """Show that the run has a live worker. Return False if the server has given up on the run."""
    try:
        state: Any = (await client.read_flow_run(run_id)).state
        if state.type in ("CANCELLING", "CANCELLED", "CRASHED", "SCHEDULED"):
            return False
        await client.update_flow_run_labels(run_id, {LABEL: secrets.token_hex(4)})
    except ObjectNotFound:
        return False
    except httpx.HTTPError:
        pass  # a run carries on through an outage
    return True


async def watch_for_lost_runs(client: PrefectClient) -> None:
    silent: dict[tuple[Any, ...], int] = {}  # seconds, by a run and its last signs of life
    while True:
        await asyncio.sleep(PULSE)
        try:
            runs = await client.read_flow_runs(flow_run_filter=TAKEN, work_pool_filter=OUR_POOLS)
            signs = [(run.id, run.state_id, run.labels.get(LABEL)) for run in runs]
            silent = {sign: silent.get(sign, -PULSE) + PULSE for sign in signs}
            for (run_id, *_), seconds in silent.items():
                if seconds >= SILENCE:
                    await settle(client, run_id, f"Its worker has been silent for {SILENCE} s.")
        except (httpx.HTTPError, ObjectNotFound):
            silent = {}


async def settle(client: PrefectClient, run_id: UUID, reason: str) -> State[Any]:
    """Leave neither a run without a process, nor its steps, waiting. Return the run's state.

    An unfinished whole run goes back in its queue. A step crashes, and its run sends it again.
    """
    run = await client.read_flow_run(run_id)
    state: Any = run.state
    is_whole = run.work_queue_name == RUNS
    if state.is_running() or state.is_pending():
        again = is_whole and run.run_count < ATTEMPTS
        state = AwaitingRetry(message=reason) if again else Crashed(message=reason)
        await client.set_flow_run_state(run_id, state, force=again)
    was_cancelled = state.is_cancelling() or state.is_cancelled()
    if is_whole and not state.is_scheduled():
        await _end_steps(client, run_id, running=was_cancelled)
    if state.is_cancelling():
        await client.set_flow_run_state(run_id, state := Cancelled(), force=True)
    return state


async def _end_steps(client: PrefectClient, run_id: UUID, *, running: bool) -> None:
    """Cancel the run's queued steps. If ``running``, each other step's worker then ends it too."""
    children = FlowRunFilter.model_validate({"parent_flow_run_id": {"any_": [run_id]}})
    for step in await client.read_flow_runs(flow_run_filter=children):
        if step.state and not step.state.is_final() and (running or step.state.is_scheduled()):
            ending: Any = Cancelled if step.state.is_scheduled() else Cancelling
            await client.set_flow_run_state(step.id, ending(message="Its run has ended."))

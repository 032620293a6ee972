"""Registering deployments. Registering one again changes only what was asked."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.actions import DeploymentScheduleCreate, DeploymentUpdate
from prefect.client.schemas.filters import FlowRunFilter
from prefect.client.schemas.responses import DeploymentResponse
from prefect.exceptions import ObjectNotFound

from carscope.team import automations
from carscope.team.names import CPU, GPU, RUN_FLOW, RUNS, TAG
from carscope.team.recovery import OUR_POOLS, TAKEN
from carscope.team.schedules import Schedule, as_time, in_words

DEFAULT_WAIT = 1800  # seconds


@dataclass(frozen=True)
class Options:
    """None keeps what the deployment has."""

    schedules: list[Schedule] | None = None
    wait: float | None = None
    webhook: str | None = None  # empty for none


def find(client: SyncPrefectClient, name: str) -> DeploymentResponse | None:
    with suppress(ObjectNotFound):
        return client.read_deployment_by_name(f"{RUN_FLOW}/{name}")
    return None


def register(client: SyncPrefectClient, name: str, target: dict[str, Any], options: Options) -> str:
    """Returns a line that says what now holds. ``target`` is the flow's parameter of that name."""
    earlier = find(client, name)
    wait = options.wait or (earlier and earlier.parameters.get("wait")) or DEFAULT_WAIT
    pool = GPU if target.get("gpu_only") else CPU
    schedules = [
        DeploymentScheduleCreate.model_validate(kept.model_dump(include={"schedule", "active"}))
        for kept in (earlier.schedules if earlier else [])
    ]
    if options.schedules is not None:
        schedules = [DeploymentScheduleCreate(schedule=own) for own in options.schedules]
    deployment = client.create_deployment(
        client.create_flow_from_name(RUN_FLOW),
        name,
        entrypoint="carscope.flows.deployed.run_deployed",
        work_pool_name=pool,
        work_queue_name=RUNS,
        parameters={"target": target, "wait": wait},
        enforce_parameter_schema=False,
        schedules=schedules,
        tags=sorted({TAG, *(earlier.tags if earlier else [])}),
    )
    # A limit is a lease, which a restart of the server loses. A run checks for an earlier itself.
    client.update_deployment(deployment, DeploymentUpdate(concurrency_limit=None))
    automations.watch_start(client, name, deployment, pool, wait)
    automations.watch_heartbeats(client, name, deployment, wait)
    if options.webhook is not None:
        automations.notify(client, name, deployment, options.webhook or None)
    when = " and ".join(in_words(own.schedule) for own in schedules if own.active) or "on request"
    return f"{RUN_FLOW}/{name} runs {when}, and waits {as_time(wait)} for a worker or server."


def has_earlier_run(client: SyncPrefectClient, run: str, deployment: str) -> bool:
    """A run that outlasts its interval must not be joined by another doing the same work."""
    same = {
        "deployment_id": {"any_": [deployment]},
        "state": {"type": {"any_": ["RUNNING"]}},
    }
    running = client.read_flow_runs(flow_run_filter=FlowRunFilter.model_validate(same))
    return bool(running) and str(min(running, key=lambda own: (own.start_time, own.id)).id) != run


def run_in_progress(client: SyncPrefectClient) -> str:
    runs = client.read_flow_runs(flow_run_filter=TAKEN, work_pool_filter=OUR_POOLS, limit=1)
    return runs[0].name if runs else ""


def uploads(client: SyncPrefectClient) -> set[str]:
    """The store's keys of every deployment's files."""
    found: list[DeploymentResponse] = []
    while page := client.read_deployments(work_pool_filter=OUR_POOLS, offset=len(found)):
        found += page
    return {own.parameters.get("target", {}).get("files", "") for own in found}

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
from carscope.team.names import CPU, FLOWS, GPU, RUN_FLOW, RUNS, TAG
from carscope.team.recovery import OUR_POOLS, TAKEN
from carscope.team.schedules import Schedule, as_time, in_words

DEFAULT_WAIT = 1800  # seconds


@dataclass(frozen=True)
class Options:
    """When a deployment runs, and whom it tells. None keeps what the deployment has."""

    schedules: list[Schedule] | None = None
    wait: float | None = None
    webhook: str | None = None  # empty for none


def find(client: SyncPrefectClient, name: str) -> DeploymentResponse | None:
    with suppress(ObjectNotFound):
        return client.read_deployment_by_name(f"{RUN_FLOW}/{name}")
    return None


def register(client: SyncPrefectClient, name: str, target: dict[str, Any], options: Options) -> str:
    """Create or update the deployment of ``target``. Return a line that says when it runs."""
    earlier = find(client, name)
    wait = options.wait or (earlier and earlier.parameters.get("wait")) or DEFAULT_WAIT
    pool = GPU if target.get("gpu_only") else CPU
    schedules = [
        DeploymentScheduleCreate.model_validate(kept.model_dump(include={"schedule", "active"}))
        for kept in (earlier.schedules if earlier else [])
    ]
    if options.schedules is not None:
        schedules = [DeploymentScheduleCreate(schedule=schedule) for schedule in options.schedules]
    deployment = client.create_deployment(
        client.create_flow_from_name(RUN_FLOW),
        name,
        entrypoint=FLOWS[RUNS].replace(":", "."),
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
    when = (
        " and ".join(in_words(entry.schedule) for entry in schedules if entry.active)
        or "on request"
    )
    return f"{RUN_FLOW}/{name} runs {when}, and waits {as_time(wait)} for a worker or server."


def has_earlier_run(client: SyncPrefectClient, run: str, deployment: str) -> bool:
    """Return whether a run of this deployment that started before ``run`` is still going."""
    same = {
        "deployment_id": {"any_": [deployment]},
        "state": {"type": {"any_": ["RUNNING"]}},
    }
    running = client.read_flow_runs(flow_run_filter=FlowRunFilter.model_validate(same))
    return (
        bool(running)
        and str(min(running, key=lambda other: (other.start_time, other.id)).id) != run
    )


def run_in_progress(client: SyncPrefectClient) -> str:
    runs = client.read_flow_runs(flow_run_filter=TAKEN, work_pool_filter=OUR_POOLS, limit=1)
    return runs[0].name if runs else ""


def uploads(client: SyncPrefectClient) -> set[str]:
    """Return the store's keys of every deployment's files."""
    deployments: list[DeploymentResponse] = []
    while page := client.read_deployments(work_pool_filter=OUR_POOLS, offset=len(deployments)):
        deployments += page
    return {deployment.parameters.get("target", {}).get("files", "") for deployment in deployments}

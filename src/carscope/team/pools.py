"""The two work pools, and the deployments that take their steps."""

import re
from contextlib import suppress

from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.actions import WorkPoolCreate
from prefect.client.schemas.objects import WorkerStatus
from prefect.exceptions import ObjectAlreadyExists, ObjectNotFound
from prefect.workers.base import BaseJobConfiguration

from carscope.errors import InputError
from carscope.team.build import WorkerInfo
from carscope.team.names import CPU, FLOWS, GPU, RUNS, STEP_FLOW, STEPS, TAG, WORKER_TYPE, WorkPool

PURPOSES = {CPU: "Whole runs, fitting and statistics", GPU: "Training, activations, attribution"}


def ensure_pool(client: SyncPrefectClient, pool: WorkPool) -> None:
    variables = BaseJobConfiguration.model_json_schema()
    template = {"job_configuration": BaseJobConfiguration.json_template(), "variables": variables}
    about = f"{PURPOSES[pool]}. Served by: carscope worker --pool {pool}"
    wanted = WorkPoolCreate(
        name=pool, type=WORKER_TYPE, description=about, base_job_template=template
    )
    with suppress(ObjectAlreadyExists):
        client.create_work_pool(wanted)
    if (kind := client.read_work_pool(pool).type) != WORKER_TYPE:
        raise InputError(
            f"The Prefect server already has a work pool {pool!r}, of type {kind!r}. carscope "
            "needs that name: delete the pool, or use another server."
        )


def register_steps(client: SyncPrefectClient, build: str) -> None:
    flow = client.create_flow_from_name(STEP_FLOW)
    for pool, purpose in PURPOSES.items():
        ensure_pool(client, pool)
        client.create_deployment(
            flow,
            pool,
            version=build,
            description=f"{purpose}. Runs submit their steps here.",
            entrypoint=FLOWS[STEPS].replace(":", "."),
            work_pool_name=pool,
            work_queue_name=STEPS,
            tags=[TAG],
            enforce_parameter_schema=False,
        )


def deployed_build(client: SyncPrefectClient) -> str | None:
    """Return the build that last ran ``carscope deploy``, if any did."""
    with suppress(ObjectNotFound):
        return client.read_deployment_by_name(f"{STEP_FLOW}/{CPU}").version
    return None


def require_build(wanted: str | None, build: str) -> None:
    if wanted not in (None, build):
        raise InputError(
            f"This worker has carscope {build}, and the deployments were made with {wanted}. "
            "Install that here, or run 'carscope deploy' with this one and upgrade every worker."
        )


def name_for_runs(worker: WorkerInfo) -> str:
    """Name the part of a worker that takes whole runs. Prefect has no other place for its build."""
    return f"{worker.name} ({RUNS}, {worker.build})"


def live_workers(client: SyncPrefectClient, pool: WorkPool) -> dict[str, str]:
    """Return the build of each worker that serves the pool, by its name."""
    builds = {}
    with suppress(ObjectNotFound):
        client.read_work_pool(pool)  # the next call reports a missing pool as a plain HTTP error
        workers = client.read_workers_for_work_pool(pool)
        for worker in sorted(workers, key=lambda worker: str(worker.last_heartbeat_time)):
            match = re.fullmatch(rf"(.*) \({RUNS}(?:, (.*))?\)", worker.name)
            if match and worker.status == WorkerStatus.ONLINE:
                builds[match[1]] = match[2] or "an earlier version"
    return builds

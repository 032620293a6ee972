"""The two work pools, and the deployments that take their steps."""

import hashlib
from contextlib import suppress

from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.actions import VariableCreate, VariableUpdate, WorkPoolCreate
from prefect.client.schemas.objects import WorkerStatus
from prefect.exceptions import ObjectAlreadyExists, ObjectNotFound
from prefect.workers.base import BaseJobConfiguration

from carscope.errors import InputError
from carscope.team.names import CPU, GPU, RUNS, STEP_FLOW, STEPS, TAG, WORKER_TYPE, WorkPool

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
            entrypoint="carscope.flows.deployed.run_step",
            work_pool_name=pool,
            work_queue_name=STEPS,
            tags=[TAG],
            enforce_parameter_schema=False,
        )


def deployed_build(client: SyncPrefectClient) -> str | None:
    """The build that last ran ``carscope deploy``, if any did."""
    with suppress(ObjectNotFound):
        return client.read_deployment_by_name(f"{STEP_FLOW}/{CPU}").version
    return None


def require_build(client: SyncPrefectClient, own: str) -> None:
    if (wanted := deployed_build(client)) not in (None, own):
        raise InputError(
            f"This worker has carscope {own}, and the deployments were made with {wanted}. Install "
            "that version here, or run 'carscope deploy' with this one and upgrade every worker."
        )


def announce(client: SyncPrefectClient, worker: str, build: str) -> None:
    """Prefect's record of a worker has no place for its version, so a variable holds it."""
    name = _variable(worker)
    if client.read_variable_by_name(name):
        client.update_variable(VariableUpdate(name=name, value=build))
    else:
        client.create_variable(VariableCreate(name=name, value=build, tags=[TAG]))


def live_workers(client: SyncPrefectClient, pool: WorkPool) -> dict[str, str]:
    """Their builds, by name."""
    found = {}
    with suppress(ObjectNotFound):
        client.read_work_pool(pool)  # the next call reports a missing pool as a plain HTTP error
        for worker in client.read_workers_for_work_pool(pool):
            if worker.status == WorkerStatus.ONLINE and not worker.name.endswith(f" ({RUNS})"):
                said = client.read_variable_by_name(_variable(worker.name))
                found[worker.name] = str(said.value) if said else "an earlier version"
    return found


def _variable(worker: str) -> str:
    return f"carscope_worker_{hashlib.sha256(worker.encode()).hexdigest()[:16]}"

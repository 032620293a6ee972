"""The two flows that workers run: a whole case or audit, and one step of it."""

from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

from prefect import flow
from prefect.client.orchestration import get_client
from prefect.client.schemas.objects import State
from prefect.runtime import deployment, flow_run
from prefect.states import Cancelled, Completed, Failed

from carscope.config.environment import home
from carscope.config.memory import Budget
from carscope.errors import CarscopeError
from carscope.flows.case_plan import CasePlan
from carscope.flows.local import run_and_publish
from carscope.flows.model_plan import ModelPlan
from carscope.flows.plan import AuditPlan
from carscope.flows.targets import Target
from carscope.pytorch.devices import choose_device, describe_hardware
from carscope.report.summary import raise_unless_passed, rows_of
from carscope.storage.disk import DiskStore
from carscope.storage.keys import key_of
from carscope.tasks.runtime.caching import Lot, Run
from carscope.tasks.runtime.log_display import Logged
from carscope.tasks.runtime.remote_run import MACHINE, STEP, RemoteRun
from carscope.team.asking import ask
from carscope.team.build import WorkerInfo, libraries, this_worker
from carscope.team.deployments import has_earlier_run
from carscope.team.names import RUN_FLOW, STEP_FLOW
from carscope.team.serialisation import unpacked
from carscope.tracking.registry import tag_version, tagged_as
from carscope.util import progress
from carscope.util.file_reads import recording
from carscope.util.names import escape
from carscope.util.retrying import set_retry_time
from carscope.util.wording import listed, redacted

FILES = Path("files")  # in the flow's own temporary folder


@flow(name=RUN_FLOW, persist_result=False)
def run_deployed(target: Target, wait: float) -> State[Any]:
    set_retry_time(wait)
    with get_client(sync_client=True) as client:
        if ask(lambda: has_earlier_run(client, flow_run.id, deployment.id)):
            return Cancelled(message="An earlier run of this deployment is still going.")
    return _as_state(lambda store, worker: _whole_run(target, wait, store, worker), wait)


@flow(name=STEP_FLOW, persist_result=False)
def run_step(order: str, wait: float) -> State[Any]:
    return _as_state(lambda store, worker: _one_step(order, store, worker), wait)


def _as_state(work: Callable[[DiskStore, WorkerInfo], str], wait: float) -> State[Any]:
    """Our errors become the state's message, which is what a webhook gets."""
    set_retry_time(wait)
    store = DiskStore.in_home(home())
    try:
        with store.in_use(), progress.shown_on(Logged()):
            state: State[Any] = Completed(message=work(store, this_worker()))
    except CarscopeError as error:
        state = Failed(message=redacted(str(error)))
    # Prefect's engine fails a flow whose last state it cannot send within a minute.
    with get_client(sync_client=True) as client:
        ask(lambda: client.read_flows(limit=1))
    return state


@recording(FILES)
def _whole_run(target: Target, wait: float, store: DiskStore, worker: WorkerInfo) -> str:
    target.require_readable()
    plan: AuditPlan
    subject: dict[str, Any] = {}
    if target.case:
        plan = CasePlan(target.request(store, FILES.absolute(), home()))
    else:
        plan, weights = target.plan(store, FILES.absolute(), choose_device(worker.device))
        subject = {
            "target": target.model_dump(mode="json"),
            "weights": weights,
            "read": _read(plan),
        }
    budget, results = Budget(plan.params.memory_gb), home() / "prefect" / "results"
    run = RemoteRun(
        store, "cpu", budget, results, wait=wait, subject=subject, gpu_only=target.gpu_only
    )
    out = home() / "out" / escape(ask(deployment.get_name) or "")
    manifest = run_and_publish(run, plan, target.commit, home(), out)
    if target.spec:
        tag_version(
            manifest["source"]["model"],
            tagged_as(manifest["name"], target.action),
            _tags(manifest, out),
        )
    raise_unless_passed(manifest, out)
    computed = sum(task["status"] == "computed" for task in run.tasks)
    return f"Computed {computed} of {len(run.tasks)} steps. MLflow run {manifest['mlflow_run_id']}."


def _tags(manifest: dict[str, Any], out: Path) -> dict[str, str]:
    # A repair's verdicts are about the new model, and not this version.
    verdicts = rows_of("verdicts_before", manifest, out) or rows_of("verdicts", manifest, out)
    tags = {f"verdict/{escape(row['concept'])}": row["verdict"] for row in verdicts}
    if gates := rows_of("gates", manifest, out):
        tags["gates"] = "breached" if any(g["breached"] == "True" for g in gates) else "passed"
    return tags | {"run": manifest["mlflow_run_id"]}


def _read(plan: ModelPlan) -> dict[str, str]:
    """What must be alike on every machine. Not the outputs, as devices round differently."""
    return {name: plan.about["digests"][name] for name in ("examples", "weights")}


def _one_step(key: str, store: DiskStore, worker: WorkerInfo) -> str:
    if (stored := store.get(key)) is None:
        raise CarscopeError(
            f"Worker {worker.name} cannot find the step. Give every worker one CARSCOPE_STORE."
        )
    step, device = store.read(stored, STEP), choose_device(worker.device)
    if step["build"] != worker.build:
        raise CarscopeError(
            f"Worker {worker.name} has carscope {worker.build}, and the run has "
            f"{step['build']}. Install one version on every worker."
        )

    return _compute(step, store, worker, device)


@recording(FILES)
def _compute(step: dict[str, Any], store: DiskStore, worker: WorkerInfo, device: str) -> str:
    @cache
    def own_copy() -> dict[str, Any]:
        subject = step["subject"]
        built, _ = Target(**subject["target"]).plan(store, FILES.absolute(), device, subject)
        if other := [name for name, read in _read(built).items() if read != subject["read"][name]]:
            raise CarscopeError(
                f"Worker {worker.name} reads other {listed(other)} than the run did. Check that "
                "preprocessing is not random, and that every worker has the same libraries and the "
                "same files at any absolute path in the spec."
            )
        return {type(held.value).__name__: held.value for held in (built.model, built.dataset)}

    code, name, budget, args, kwargs = unpacked(step["call"], lambda kind: own_copy()[kind])
    if key_of(code, args, dict(sorted(kwargs.items()))) != step["key"]:
        theirs = step["libraries"]
        other = [f"{n} {v}, not {theirs[n]}" for n, v in libraries().items() if v != theirs[n]]
        raise CarscopeError(
            f"Worker {worker.name} has other libraries than the run: {'; '.join(other)}. Install "
            "the same versions on every worker."
        )
    run = Run(store, device, budget, lot=Lot(*step["lot"]))
    code.load()(run, name, *args, **kwargs)
    store.share(key := run.lot.key(step["key"]))
    machine = {"worker": worker.name, "device": device, "hardware": describe_hardware(device)}
    store.put(f"{key}-machine", {MACHINE: machine})
    return f"Done by {worker.name} on {device}."

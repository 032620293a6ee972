"""The two flows that workers run: a whole case or audit, and one step of it."""

from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

from prefect import flow
from prefect.client.schemas.objects import State
from prefect.runtime import deployment
from prefect.states import Completed, Failed

from carscope import progress
from carscope.devices import choose_device, describe_hardware
from carscope.errors import CarscopeError
from carscope.flows.audit import audit_order
from carscope.flows.built_in import audit_case
from carscope.flows.own_model import Order
from carscope.flows.targets import Target
from carscope.home import home
from carscope.memory import Budget
from carscope.names import escape
from carscope.patience import set_patience
from carscope.redaction import redacted
from carscope.storage.keys import key_of
from carscope.storage.store import Store
from carscope.summary import raise_if_breached, rows_of
from carscope.tasks.cached import Run
from carscope.tasks.logged import Logged
from carscope.tasks.publish import published
from carscope.tasks.remote import MACHINE, ORDER, RemoteRun
from carscope.team.build import libraries
from carscope.team.names import RUN_FLOW, STEP_FLOW
from carscope.team.shipping import unpacked
from carscope.team.station import Station, this_station
from carscope.tracking.registry import tag_version
from carscope.wording import listed

FILES = Path("files")  # in the flow's own temporary folder


@flow(name=RUN_FLOW, persist_result=False)
def run_deployed(target: Target, wait: float) -> State[Any]:
    return _as_state(lambda store, station: _whole_run(target, wait, store), wait)


@flow(name=STEP_FLOW, persist_result=False)
def run_step(order: str, wait: float) -> State[Any]:
    return _as_state(lambda store, station: _one_step(order, store, station), wait)


def _as_state(work: Callable[[Store, Station], str], wait: float) -> State[Any]:
    """Our errors become the state's message, which is what a webhook gets."""
    set_patience(wait)
    store = Store.in_home(home())
    try:
        with store.in_use(), progress.shown_on(Logged()):
            return Completed(message=work(store, this_station()))
    except CarscopeError as error:
        return Failed(message=redacted(str(error)))


def _whole_run(target: Target, wait: float, store: Store) -> str:
    def remote(memory_gb: float, **subject: Any) -> RemoteRun:
        results = home() / "prefect" / "results"
        return RemoteRun(store, "cpu", Budget(memory_gb), results, wait=wait, subject=subject)

    if target.case:
        request = target.request(store, FILES.absolute(), home())
        run = remote(request.params.memory_gb)
        outputs = audit_case(run, request)
    else:
        order, weights = target.order(store, FILES.absolute())
        subject = {"target": target.model_dump(), "weights": weights, "read": _read(order)}
        run = remote(order.audit.params.memory_gb, **subject)
        outputs = audit_order(run, order)
    out = home() / "out" / escape(deployment.get_name() or "")
    manifest = published(run, *outputs, target.commit, home(), out)
    if target.spec:
        tag_version(manifest["source"]["model"], manifest["name"], _tags(manifest, out))
    raise_if_breached(manifest, out)
    computed = sum(task["status"] == "computed" for task in run.tasks)
    return f"Computed {computed} of {len(run.tasks)} steps. MLflow run {manifest['mlflow_run_id']}."


def _tags(manifest: dict[str, Any], out: Path) -> dict[str, str]:
    verdicts = rows_of("verdicts", manifest, out)
    tags = {f"verdict/{escape(row['concept'])}": row["verdict"] for row in verdicts}
    if gates := rows_of("gates", manifest, out):
        tags["gates"] = "breached" if any(g["breached"] == "True" for g in gates) else "passed"
    return tags | {"run": manifest["mlflow_run_id"]}


def _read(order: Order) -> dict[str, str]:
    """What must be alike on every machine. Not the outputs, as devices round differently."""
    return {name: order.about["digests"][name] for name in ("examples", "weights")}


def _one_step(key: str, store: Store, station: Station) -> str:
    if (stored := store.get(key)) is None:
        raise CarscopeError(
            f"Worker {station.name} cannot find the step. Give every worker one CARSCOPE_STORE."
        )
    order, device = store.read(stored, ORDER), choose_device(station.device)
    if order["build"] != station.build:
        raise CarscopeError(
            f"Worker {station.name} has carscope {station.build}, and the run has "
            f"{order['build']}. Install one version on every worker."
        )

    @cache
    def own_copy() -> dict[str, Any]:
        subject = order["subject"]
        target = Target(**subject["target"])
        built = target.order_for_step(store, FILES.absolute(), device, subject["weights"])
        if other := [name for name, own in _read(built).items() if own != subject["read"][name]]:
            raise CarscopeError(
                f"Worker {station.name} reads other {listed(other)} than the run did. Check that "
                "preprocessing is not random, and that every worker has the same libraries and the "
                "same files at any absolute path in the spec."
            )
        return {type(live.value).__name__: live.value for live in (built.model, built.pool)}

    code, name, budget, args, kwargs = unpacked(order["call"], lambda kind: own_copy()[kind])
    if key_of(code, args, dict(sorted(kwargs.items()))) != order["key"]:
        theirs = order["libraries"]
        other = [f"{n} {v}, not {theirs[n]}" for n, v in libraries().items() if v != theirs[n]]
        raise CarscopeError(
            f"Worker {station.name} has other libraries than the run: {'; '.join(other)}. Install "
            "the same versions on every worker."
        )
    code.load()(Run(store, device, budget), name, *args, **kwargs)
    store.share(order["key"])
    machine = {"worker": station.name, "device": device, "hardware": describe_hardware(device)}
    store.put(f"{order['key']}-machine", {MACHINE: machine})
    return f"Done by {station.name} on {device}."

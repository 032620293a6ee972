"""A run that hands its heavy steps to the workers of the two pools."""

import operator
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from contextlib import AbstractContextManager, nullcontext, suppress
from contextvars import copy_context
from dataclasses import dataclass, field
from functools import partial, reduce
from itertools import count, islice
from typing import Any, TypeVar
from uuid import UUID

import httpx
from prefect.client.orchestration import SyncPrefectClient, get_client
from prefect.client.schemas.objects import FlowRun, State
from prefect.deployments import run_deployment
from prefect.runtime import flow_run
from prefect.states import Cancelled

from carscope.errors import CarscopeError
from carscope.storage.keys import InProcess, key_of
from carscope.storage.store import AlreadyStored, Ref
from carscope.tasks.runtime.caching import WHOLE, Lot, Step, code_of, held_in, refs_in
from carscope.tasks.runtime.prefect_run import PrefectRun
from carscope.team.asking import ask
from carscope.team.automations import no_worker
from carscope.team.build import WORKER, libraries
from carscope.team.names import ATTEMPTS, GPU, STEP_FLOW, WorkPool
from carscope.team.pools import live_workers
from carscope.team.serialisation import packed
from carscope.util import progress

T = TypeVar("T")
QUICKEST, SLOWEST = 0.5, 5  # seconds between looks at a step, which grow with its age
STEP, MACHINE = "step.json", "machine.json"


class StepError(CarscopeError):
    """A worker ran the step, and it failed."""


@dataclass
class RemoteRun(PrefectRun):
    wait: float = 0  # seconds for which a pool may have no worker
    subject: dict[str, Any] = field(default_factory=dict)  # how a worker builds a spec's model
    gpu_only: bool = False  # so that model's every step goes to the gpu pool
    workers: dict[str, str] = field(default_factory=dict)  # by the key that each computed
    _on_gpu: list[str] = field(default_factory=list)
    _given_up: threading.Event = field(default_factory=threading.Event)

    def holding(self, step_key: str, name: str) -> AbstractContextManager[object]:
        return nullcontext()  # the step's worker may have this same folder

    def is_steps_own(self, error: Exception) -> bool:
        return isinstance(error, StepError)

    def each(self, function: Callable[[str], T], names: Sequence[str]) -> dict[str, T]:
        with ThreadPoolExecutor(max(len(names), 1)) as threads:
            jobs = {name: threads.submit(copy_context().run, function, name) for name in names}
            try:
                for job in wait(jobs.values(), return_when=FIRST_EXCEPTION).done:
                    job.result()
            except BaseException:
                self._given_up.set()
                raise
        return {name: job.result() for name, job in jobs.items()}

    def execute(self, step: Step) -> Ref:
        if step.pool is GPU:
            self._on_gpu.append(step.key)
        return super().execute(step)

    def machine(self) -> dict[str, str]:
        known = next(filter(None, (self.store.get(f"{k}-machine") for k in self._on_gpu)), None)
        machine = self.store.read(known, MACHINE) if known else {}
        return {name: machine.get(name, "unknown") for name in ("device", "hardware")}

    def history(self) -> list[dict[str, Any]]:
        names = {key: {"worker": name} for key, name in self.workers.items()}
        return [task | names.get(task["key"], {}) for task in self.tasks]

    def produce(self, step: Step) -> Ref:
        if step.pool is None:
            return super().produce(step)
        needs_model = any(isinstance(held, InProcess) for held in held_in([step.args, step.kwargs]))
        pool = GPU if self.gpu_only and needs_model else step.pool
        # Each lot starts by reading the examples, so there are no more lots than workers.
        most = step.most_lots()
        if most < 2 or (parts := min(most, _workers_of(pool))) < 2:
            return self._by_worker(step, pool, step.name, WHOLE)
        lots = {f"{step.name}, lot {n + 1} of {parts}": Lot(n, parts) for n in range(parts)}
        outputs = self.each(lambda name: self._by_worker(step, pool, name, lots[name]), [*lots])
        keys = [lot.key(step.key) for lot in lots.values()]
        self.workers[step.key] = ", ".join(self.workers[key] for key in keys)
        self._on_gpu += keys * (pool is GPU)
        files = reduce(operator.or_, outputs.values()).files
        return self.store.put(step.key, {name: AlreadyStored(d) for name, d in files.items()})

    def _by_worker(self, step: Step, pool: WorkPool, name: str, lot: Lot) -> Ref:
        key, unfinished = (
            lot.key(step.key),
            self._unfinished_runs(pool, name, self._send(step, lot)),
        )
        for run in islice(unfinished, ATTEMPTS):
            state = self._attempt(pool, run)
            if not state.is_crashed():
                break
            progress.display().note(f"{name}: lost its worker. {state.message}")
        if not state.is_completed():
            ended = "was cancelled" if state.is_cancelled() else "failed"
            how = f"crashed {ATTEMPTS} times" if state.is_crashed() else ended
            kind = StepError if state.is_failed() else CarscopeError
            raise kind(f"The step '{name}' {how}. {state.message or ''}".strip())
        output, machine = (self.store.fetch(key + end) for end in ("", "-machine"))
        if output is None or machine is None:
            raise CarscopeError(f"The store has lost the output of '{name}'. Run it again.")
        self.workers[key] = self.store.read(machine, MACHINE)["worker"]
        return output

    def _send(self, step: Step, lot: Lot) -> str:
        inputs = refs_in([step.args, step.kwargs])
        self.store.share_files(digest for ref in inputs for digest in ref.files.values())
        message = {
            "build": WORKER.get().build,
            "libraries": libraries(),
            "subject": self.subject,
            "key": step.key,
            "lot": lot,
            "call": packed(
                [code_of(step.function), step.name, self.budget, step.args, step.kwargs]
            ),
        }
        self.store.put(key := f"step-{key_of(message)}", {STEP: message})
        return key

    def _unfinished_runs(self, pool: str, name: str, message: str) -> Iterator[FlowRun]:
        """Queue the step anew each time, or take up the one that this run left queued or running.

        A run keeps its id when it is restarted or retried, and so gets back the steps that it sent
        before. How those ended says nothing about this attempt.
        """
        deployment, parameters = f"{STEP_FLOW}/{pool}", {"order": message, "wait": self.wait}
        send = partial(run_deployment, deployment, parameters=parameters, flow_run_name=name)
        for number in count():
            once = key_of(str(flow_run.id), message, number)
            run: Any = ask(partial(send, timeout=0, idempotency_key=once))
            if not (run.state.is_final() or run.state.is_cancelling()):
                yield run

    def _attempt(self, pool: str, run: FlowRun) -> State[Any]:
        with get_client(sync_client=True) as client:
            try:
                return self._outcome(client, pool, run.id)
            except Exception:
                # A step that has started may finish, as the next run will want its output.
                with suppress(httpx.HTTPError):
                    if _state(client, run.id).is_scheduled():
                        client.set_flow_run_state(run.id, Cancelled(message="Its run has ended."))
                raise

    def _outcome(self, client: SyncPrefectClient, pool: str, run: UUID) -> State[Any]:
        """Wait for the step's last state, for as long as any worker of the pool has a heartbeat."""
        last_sign, sent = None, time.monotonic()
        since = sent
        while not (state := ask(lambda: _state(client, run))).is_final():
            sign: object = time.monotonic()
            age = time.monotonic() - sent
            if state.is_scheduled() and age > SLOWEST:
                workers = ask(lambda: client.read_workers_for_work_pool(pool))
                sign = {worker.name: worker.last_heartbeat_time for worker in workers}
            if sign != last_sign:
                last_sign, since = sign, time.monotonic()
            if time.monotonic() - since >= self.wait:
                raise CarscopeError(no_worker(pool, self.wait))
            if self._given_up.wait(min(QUICKEST + age / 8, SLOWEST)):
                raise CarscopeError("Another step of this run failed.")
        return state


def _workers_of(pool: WorkPool) -> int:
    with get_client(sync_client=True) as client:
        return len(ask(lambda: live_workers(client, pool)))


def _state(client: SyncPrefectClient, run: UUID) -> State[Any]:
    state = client.read_flow_run(run).state
    assert state is not None
    return state

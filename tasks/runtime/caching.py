"""Turning a function that returns files into a task cached in the store."""

import time
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass, field, fields, is_dataclass
from typing import Any, Concatenate, ParamSpec, Protocol, TypeAlias, TypeVar

from sklearn.exceptions import ConvergenceWarning

from carscope.config.memory import Budget
from carscope.model.devices import exact_arithmetic
from carscope.probes.fast.device_products import products_on
from carscope.storage.keys import InProcess, key_of
from carscope.storage.store import Ref, Store
from carscope.storage.streams import AlreadyStored
from carscope.team.names import WorkPool
from carscope.util import progress
from carscope.util.discovery import Code

P = ParamSpec("P")
T = TypeVar("T")
Files: TypeAlias = Mapping[str, Any]  # name to value; the extension picks the format


@dataclass(frozen=True)
class Job:
    """What a task is given besides its arguments. None of it is part of its key."""

    store: Store
    device: str
    key: str
    budget: Budget

    def in_shards(
        self, shards: Sequence[Callable[[], Files]], keys: Sequence[str] | None = None
    ) -> Files:
        """Each shard gives an array for each folder. It is stored when done, and not made again.

        With ``keys``, another call of the task finds the shards that it has in common with this.
        """
        keys = keys or [f"{self.key}-part{number}" for number in range(len(shards))]
        found = [self.store.get(key) for key in keys]
        if done := sum(ref is not None for ref in found):
            progress.display().note(f"Resuming with {done} of {len(shards)} parts done.")
        files = {}
        for number, (shard, key, ref) in enumerate(zip(shards, keys, found, strict=True)):
            ref = ref or self.store.put(key, {f"{n}.npy": array for n, array in shard().items()})
            for name, digest in ref.files.items():
                files[f"{name.removesuffix('.npy')}/{number:06}.npy"] = AlreadyStored(digest)
        return files


@dataclass(frozen=True)
class Step:
    """One call of a task."""

    code: Code
    args: Sequence[Any]
    kwargs: Mapping[str, Any]
    name: str
    key: str
    stored: bool
    upstream: list[str]  # the keys of the tasks that made its inputs
    pool: WorkPool | None

    @property
    def function(self) -> str:
        return self.code.path.partition(":")[2]


@dataclass
class Run:
    """One invocation of a flow, and what its tasks have done so far. This one needs no server."""

    store: Store
    device: str
    budget: Budget
    tasks: list[dict[str, Any]] = field(default_factory=list, kw_only=True)

    def execute(self, step: Step, compute: Callable[[], str]) -> None:
        compute()

    def produce(self, step: Step, here: Callable[[], Ref]) -> Ref:
        """Compute a step that is not in the store. ``here`` does so in this process."""
        return here()

    def is_steps_own(self, error: Exception) -> bool:
        """Whether the error came from the step's code, so that other steps may still succeed."""
        return True

    def each(self, function: Callable[[str], T], names: Sequence[str]) -> dict[str, T]:
        """Make independent calls. They run in turn, as threads would share torch's generator."""
        return {name: function(name) for name in names}

    def holding(self, step_key: str, name: str) -> AbstractContextManager[object]:
        """Lock the step, so that a second run on this machine waits for it and reuses it."""
        held = ExitStack()
        try:
            held.enter_context(self.store.lock(step_key, wait=False))
        except BlockingIOError:
            progress.display().note(f"Waiting for another run to finish '{name}'.")
            held.enter_context(self.store.lock(step_key))
        return held


class CachedTask(Protocol[P]):
    def __call__(self, run: Run, name: str, /, *args: P.args, **kwargs: P.kwargs) -> Ref: ...


def cached_task(
    pool: WorkPool | None = None,
) -> Callable[[Callable[Concatenate[Job, P], Files]], CachedTask[P]]:
    """Cache a function by its arguments and its code. Call the result with a run and a name.

    In a deployment, a worker of ``pool`` computes it. A task with no pool runs in the flow.
    """
    return lambda function: _cached(function, pool)


def _cached(function: Callable[Concatenate[Job, P], Files], pool: WorkPool | None) -> CachedTask[P]:
    code = Code(f"{function.__module__}:{function.__name__}")

    def call(run: Run, name: str, /, *args: P.args, **kwargs: P.kwargs) -> Ref:
        started, status = time.perf_counter(), "cached"
        key = key_of(code, args, dict(sorted(kwargs.items())))
        output: Ref | None = None
        progress.display().start(name)

        def here() -> Ref:
            job = Job(run.store, run.device, key, run.budget)
            with (
                products_on(run.device if run.device.startswith("cuda") else None),
                exact_arithmetic(),
                warnings.catch_warnings(),
            ):
                # SGD says this for each of thousands of fits. export_probes says it once.
                warnings.filterwarnings("ignore", category=ConvergenceWarning)
                return run.store.put(key, function(job, *args, **kwargs))

        def compute() -> str:
            nonlocal output, status
            if output is None:
                output, status = run.produce(step, here), "computed"
            return key

        with run.holding(key, name):
            output = run.store.get(key)
            upstream = sorted({key for ref in refs_in([args, kwargs]) for key in ref.origins})
            step = Step(code, args, kwargs, name, key, output is not None, upstream, pool)
            run.execute(step, compute)
        if output is None:
            raise RuntimeError(f"Prefect reported '{name}' as done without running it.")
        seconds = round(time.perf_counter() - started, 3)
        run.tasks.append({"name": name, "key": key, "status": status, "seconds": seconds})
        progress.display().finish(name, status, seconds)
        return output

    return call


def refs_in(value: Any) -> Iterator[Ref]:
    return (own for own in held_in(value) if isinstance(own, Ref))


def held_in(value: Any) -> Iterator[Ref | InProcess]:
    """The stored files and live objects among a task's arguments."""
    if isinstance(value, Ref | InProcess):
        yield value
    elif is_dataclass(value):
        yield from held_in([getattr(value, member.name) for member in fields(value)])
    elif isinstance(value, Mapping | list | tuple):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from held_in(item)

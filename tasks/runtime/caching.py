"""Turning a function that returns files into a task cached in the store."""

import time
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass, field, fields, is_dataclass
from functools import partial
from typing import Any, Concatenate, NamedTuple, ParamSpec, Protocol, TypeAlias, TypeVar

from sklearn.exceptions import ConvergenceWarning

from carscope.config.memory import Budget
from carscope.probes.fast.device_products import products_on
from carscope.pytorch.devices import exact_arithmetic
from carscope.storage.keys import InProcess, key_of
from carscope.storage.store import AlreadyStored, Ref, Store
from carscope.team.names import WorkPool
from carscope.util import progress
from carscope.util.discovery import Code

P = ParamSpec("P")
T = TypeVar("T")
PART = "part.npy"
Files: TypeAlias = Mapping[str, Any]  # name to value; the extension picks the format


class Lot(NamedTuple):
    """One worker's share of a step's parts."""

    number: int = 0
    lots: int = 1

    def of(self, parts: int) -> range:
        return range(parts * self.number // self.lots, parts * (self.number + 1) // self.lots)

    def key(self, whole: str) -> str:
        return whole if self.lots == 1 else f"{whole}-lot{self.number}of{self.lots}"


WHOLE = Lot()


@dataclass(frozen=True)
class Job:
    """What a task is given besides its arguments. None of it is part of its key."""

    store: Store
    device: str
    key: str
    budget: Budget
    lot: Lot = WHOLE


class ResumableParts:
    """The parts of a task's output. Each is stored when it is done, and is not made again.

    A part has an array for each of ``folders``, and ``key`` gives that array's key from the part's
    number and the folder. Another call of the task finds whichever it has in common with this one.
    """

    def __init__(
        self, store: Store, numbers: range, folders: Sequence[str], key: Callable[[int, str], str]
    ) -> None:
        self._store, self._key = store, key
        self._refs = {(n, folder): store.get(key(n, folder)) for n in numbers for folder in folders}
        self.missing = sorted({number for (number, _), ref in self._refs.items() if ref is None})
        if done := len(numbers) - len(self.missing):
            progress.display().note(f"{done} of {len(numbers)} parts were done before.")

    def put(self, number: int, arrays: Files) -> None:
        """Store a part. The array of any other folder is kept for another call."""
        for folder, array in arrays.items():
            ref = self._store.put(self._key(number, folder), {PART: array})
            if (number, folder) in self._refs:
                self._refs[number, folder] = ref

    def files(self) -> Files:
        return {
            f"{folder}/{number:06}.npy": AlreadyStored(ref.files[PART])
            for (number, folder), ref in self._refs.items()
            if ref is not None
        }


@dataclass(frozen=True)
class Step:
    """One call of a task."""

    function: Callable[..., Files]
    args: Sequence[Any]
    kwargs: Mapping[str, Any]
    name: str
    key: str
    pool: WorkPool | None
    output: Ref | None  # once it is in the store
    most_lots: Callable[[], int]  # workers that it could be divided among

    @property
    def upstream(self) -> list[str]:
        """The keys of the tasks that made its inputs."""
        return sorted({key for ref in refs_in([self.args, self.kwargs]) for key in ref.origins})


def code_of(function: Callable[..., Any]) -> Code:
    return Code(f"{function.__module__}:{function.__name__}")


@dataclass
class Run:
    """One invocation of a flow, and what its tasks have done so far. This one needs no server."""

    store: Store
    device: str
    budget: Budget
    tasks: list[dict[str, Any]] = field(default_factory=list, kw_only=True)
    lot: Lot = field(default=WHOLE, kw_only=True)

    def execute(self, step: Step) -> Ref:
        """Return the step's output, after computing it in this process if the store lacks it."""
        if step.output is not None:
            return step.output
        job = Job(self.store, self.device, step.key, self.budget, self.lot)
        with (
            products_on(self.device if self.device.startswith("cuda") else None),
            exact_arithmetic(),
            # SGD says this for each of thousands of fits. export_probes says it once.
            warnings.catch_warnings(action="ignore", category=ConvergenceWarning),
        ):
            return self.store.put(step.key, step.function(job, *step.args, **step.kwargs))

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
    pool: WorkPool | None = None, most_lots: Callable[..., int] = lambda *_: 1
) -> Callable[[Callable[Concatenate[Job, P], Files]], CachedTask[P]]:
    """Cache a function by its arguments and its code. Call the result with a run and a name.

    In a deployment, a worker of ``pool`` computes it. A task with no pool runs in the flow.
    From the store and the arguments, ``most_lots`` says how many workers could share it. Each then
    returns the files of its ``Job.lot``.
    """
    return lambda function: _cached(function, pool, most_lots)


def _cached(
    function: Callable[Concatenate[Job, P], Files],
    pool: WorkPool | None,
    most_lots: Callable[..., int],
) -> CachedTask[P]:
    def call(run: Run, name: str, /, *args: P.args, **kwargs: P.kwargs) -> Ref:
        started = time.perf_counter()
        key = run.lot.key(key_of(code_of(function), args, dict(sorted(kwargs.items()))))
        progress.display().start(name)
        with run.holding(key, name):
            lots = partial(most_lots, run.store, *args, **kwargs)
            step = Step(function, args, kwargs, name, key, pool, run.store.get(key), lots)
            output = run.execute(step)
        status = "computed" if step.output is None else "cached"
        seconds = round(time.perf_counter() - started, 3)
        run.tasks.append({"name": name, "key": key, "status": status, "seconds": seconds})
        progress.display().finish(name, status, seconds)
        return output

    return call


def refs_in(value: Any) -> Iterator[Ref]:
    return (held for held in held_in(value) if isinstance(held, Ref))


def held_in(value: Any) -> Iterator[Ref | InProcess]:
    """Yield the stored files and live objects among a task's arguments."""
    if isinstance(value, Ref | InProcess):
        yield value
    elif is_dataclass(value):
        yield from held_in([getattr(value, member.name) for member in fields(value)])
    elif isinstance(value, Mapping | list | tuple):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from held_in(item)

"""The name, device and build of the worker that is running this flow."""

from contextvars import ContextVar
from dataclasses import dataclass

from carscope.errors import CarscopeError
from carscope.team.build import this_build


@dataclass(frozen=True)
class WorkerInfo:
    name: str
    device: str
    build: str  # when the worker started, and so what is in its memory


WORKER: ContextVar[WorkerInfo] = ContextVar("worker")


def this_worker() -> WorkerInfo:
    if (worker := WORKER.get(None)) is None:
        raise CarscopeError("This flow runs only under 'carscope worker'. Start one.")
    if worker.build != this_build():
        raise CarscopeError(
            f"carscope has changed on the disk of worker {worker.name} since it started. Restart "
            "the worker."
        )
    return worker

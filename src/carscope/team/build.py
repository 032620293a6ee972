"""Identifying a worker and its carscope. Workers must agree on that, or their keys would differ."""

import sys
from contextvars import ContextVar
from dataclasses import dataclass

from carscope.errors import CarscopeError
from carscope.storage.code_digest import LIBRARIES, package_digest, version
from carscope.version import __version__


@dataclass(frozen=True)
class WorkerInfo:
    name: str
    device: str
    build: str  # when the worker started, and so what is in its memory


WORKER: ContextVar[WorkerInfo] = ContextVar("worker")


def this_worker() -> WorkerInfo:
    """Return the worker that runs this flow, unless carscope has been upgraded under it."""
    if (worker := WORKER.get(None)) is None:
        raise CarscopeError("This flow runs only under 'carscope worker'. Start one.")
    if worker.build != this_build():
        raise CarscopeError(
            f"carscope has changed on the disk of worker {worker.name} since it started. Restart "
            "the worker."
        )
    return worker


def this_build() -> str:
    """Return the version with a digest of the source, as it is on the disk now."""
    return f"{__version__}+{package_digest()[:12]}"


def libraries() -> dict[str, str]:
    versions = {name: version(name).partition("+")[0] for name in LIBRARIES.values()}
    return versions | {"Python": "{}.{}".format(*sys.version_info)}

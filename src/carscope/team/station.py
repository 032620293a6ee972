"""The worker that a flow's process belongs to."""

from contextvars import ContextVar
from dataclasses import dataclass

from carscope.errors import CarscopeError
from carscope.team.build import this_build


@dataclass(frozen=True)
class Station:
    name: str
    device: str
    build: str  # when the worker started, and so what is in its memory


STATION: ContextVar[Station] = ContextVar("station")


def this_station() -> Station:
    if (station := STATION.get(None)) is None:
        raise CarscopeError("This flow runs only under 'carscope worker'. Start one.")
    if station.build != this_build():
        raise CarscopeError(
            f"carscope has changed on the disk of worker {station.name} since it started. Restart "
            "the worker."
        )
    return station

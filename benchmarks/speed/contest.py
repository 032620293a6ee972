"""What a benchmark is."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from materials import Materials

# Sets up, untimed, and returns the work to time. The work returns its answer.
Side = Callable[[Materials], Callable[[], Any]]


@dataclass(frozen=True)
class Contest:
    title: str
    ours: Side
    baseline: Side | None = None
    # Says how well the two answers agree, and exits if they do not.
    agreement: Callable[[Any, Any], str] = lambda ours, theirs: ""
    repeats: int = 1  # the fastest counts, as a shared machine only ever adds time
    scale: float = 1  # where the baseline does only part of the work
    all_cores: bool = False  # otherwise it has one thread
    real_data: bool = False  # it needs photographs or reviews from --data


class Timed(NamedTuple):
    """Work that times a part of itself returns this."""

    seconds: float
    answer: Any


def require(agrees: bool, how: str) -> str:
    if not agrees:
        raise SystemExit(f"The answers do not agree: {how}.")
    return how


def timed(work: Callable[[], Any]) -> Timed:
    started = time.perf_counter()
    answer = work()
    return answer if isinstance(answer, Timed) else Timed(time.perf_counter() - started, answer)


def on_the_processor(work: Callable[[], Any]) -> Timed:
    """Time work by the processor, which other jobs on the machine disturb less."""
    started = time.process_time()
    answer = work()
    return Timed(time.process_time() - started, answer)

"""Retrying calls to a service that is down. Only workers retry: a command fails at once."""

import time
from collections.abc import Callable
from typing import TypeVar

from tenacity import RetryCallState, Retrying, retry_if_exception, wait_exponential

from carscope.util import progress

T = TypeVar("T")
LONGEST_PAUSE = 5  # seconds
_seconds = 0.0


def set_retry_time(seconds: float) -> None:
    global _seconds
    _seconds = seconds


def with_retries(
    action: Callable[[], T], service: str, is_transient: Callable[[Exception], bool]
) -> T:
    """Repeat ``action`` while its error ``is_transient``, then raise the last one."""
    failures: list[float] = []

    def give_up(state: RetryCallState) -> bool:
        if not failures:
            progress.display().note(f"{service} does not answer. Waiting up to {_seconds:g} s.")
        # From the first failure, as the attempt before it may have been a long transfer.
        failures.append(time.monotonic())
        return failures[-1] - failures[0] >= _seconds

    wanted = retry_if_exception(
        lambda e: bool(_seconds) and isinstance(e, Exception) and is_transient(e)
    )
    pauses = wait_exponential(0.5, LONGEST_PAUSE)
    return Retrying(retry=wanted, stop=give_up, wait=pauses, reraise=True)(action)

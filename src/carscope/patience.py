"""Waiting for a service that is down. A command fails at once; a worker's process sets a wait."""

import time
from collections.abc import Callable
from typing import TypeVar

from carscope import progress

T = TypeVar("T")
LONGEST_PAUSE = 5  # seconds
_seconds = 0.0


def set_patience(seconds: float) -> None:
    global _seconds
    _seconds = seconds


def patiently(action: Callable[[], T], service: str, may_pass: Callable[[Exception], bool]) -> T:
    """Repeat ``action`` while it fails in a way that ``may_pass``, then raise its last error."""
    first_failure, pause = None, 0.5
    while True:
        try:
            return action()
        except Exception as error:
            if not (_seconds and may_pass(error)):
                raise
            if first_failure is None:
                first_failure = time.monotonic()
                progress.display().note(f"{service} does not answer. Waiting up to {_seconds:g} s.")
            if time.monotonic() - first_failure >= _seconds:
                raise
        time.sleep(pause)
        pause = min(2 * pause, LONGEST_PAUSE)

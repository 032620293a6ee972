"""Ctrl-C and SIGTERM end a command in one way, wherever they land."""

import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

REMINDER = 0.5  # seconds


class Stopped(KeyboardInterrupt):
    """If a plain one leaves an ``exec``, ``python -m`` dies by signal even though it was caught."""


@contextmanager
def stoppable() -> Iterator[None]:
    """Libraries swallow an interrupt, or raise something else, above all while being imported."""
    asked, report_unraisable = False, sys.unraisablehook

    def stop(number: int, frame: FrameType | None) -> None:
        nonlocal asked
        asked = True
        signal.signal(signal.SIGALRM, remind)
        signal.setitimer(signal.ITIMER_REAL, REMINDER, REMINDER)
        raise Stopped

    def remind(number: int, frame: FrameType | None) -> None:
        if sys.exception() is None:  # otherwise the clean-up is under way
            raise Stopped

    # SIGINT too: a command that a script starts with & inherits it as ignored.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, stop)
    sys.unraisablehook = lambda lost: None if asked else report_unraisable(lost)
    try:
        yield
    except Exception:
        if asked:
            raise Stopped from None
        raise
    finally:
        if asked:
            signal.setitimer(signal.ITIMER_REAL, 0)
        sys.unraisablehook = report_unraisable

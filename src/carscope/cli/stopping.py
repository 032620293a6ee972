"""Making Ctrl-C and SIGTERM stop a command cleanly at any point."""

import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

REMINDER = 0.5  # seconds


class Stopped(KeyboardInterrupt):
    """A subclass, as ``python -m`` dies by signal after a plain interrupt inside ``exec``."""


@contextmanager
def stoppable() -> Iterator[None]:
    """Keep raising ``Stopped`` after a signal, as libraries may swallow or replace it."""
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

"""Showing progress as lines in a flow run's log."""

import time

from prefect import get_run_logger

from carscope.util.progress import Display

LINE_INTERVAL = 30  # seconds


class Logged(Display):
    def __init__(self) -> None:
        self._logger, self._last_line = get_run_logger(), time.monotonic()

    def advance(self, done: int, total: int, unit: str) -> None:
        if time.monotonic() - self._last_line >= LINE_INTERVAL:
            self.note(f"{done}/{total} {unit}")

    def finish(self, step: str, status: str, seconds: float) -> None:
        self.note(f"{step}: {status} in {seconds:.1f} s")

    def note(self, text: str) -> None:
        self._logger.info("%s", text)
        self._last_line = time.monotonic()

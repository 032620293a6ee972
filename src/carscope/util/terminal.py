"""Progress on standard error: bars on a terminal, plain lines anywhere else."""

import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

from carscope.util.progress import Display

LINE_INTERVAL = 5  # seconds between plain lines about one step


class PlainLines(Display):
    def __init__(self, steps: bool = True) -> None:
        self._steps = steps
        self.start("")

    def start(self, step: str) -> None:
        self._step, self._last_line = step, time.monotonic()
        self._first = self._last_line, 0, (0, "")  # when a count was first seen, at what, of what

    def advance(self, done: int, total: int, unit: str) -> None:
        now = time.monotonic()
        if self._first[2] != (total, unit) or done <= self._first[1]:
            self._first = now, done, (total, unit)
        if done < total and now - self._last_line >= LINE_INTERVAL:
            since, first, _ = self._first
            left = (now - since) * (total - done) / max(done - first, 1)
            self.note(
                f"{self._step}: {done}/{total} {unit}" + f", {left:.0f} s left" * (done > first)
            )

    def finish(self, step: str, status: str, seconds: float) -> None:
        if self._steps:
            self.note(f"{step}: {_outcome(status, seconds)}")

    def note(self, text: str) -> None:
        print(text, file=sys.stderr, flush=True)
        self._last_line = time.monotonic()


class Bars(Display):
    """One live bar for the current step, under a line for each finished one."""

    def __init__(self, steps: bool = True) -> None:
        from rich import progress
        from rich.console import Console

        self._steps = steps
        self.bars = progress.Progress(
            progress.SpinnerColumn(),
            progress.TextColumn("{task.description:<27}", markup=False),
            progress.BarColumn(bar_width=18),
            progress.TextColumn("{task.fields[count]}", markup=False),
            progress.TimeElapsedColumn(),
            progress.TimeRemainingColumn(compact=True),
            console=Console(stderr=True, markup=False, highlight=False),
            transient=True,
            refresh_per_second=5,
        )

    def start(self, step: str) -> None:
        self.bars.add_task(step, total=None, count="")

    def advance(self, done: int, total: int, unit: str) -> None:
        for task in self.bars.task_ids:
            self.bars.update(task, completed=done, total=total, count=f"{done}/{total} {unit}")

    def finish(self, step: str, status: str, seconds: float) -> None:
        for task in self.bars.task_ids:
            self.bars.remove_task(task)
        style = "dim" if status == "cached" else None
        if self._steps:
            self.bars.console.print(f"  {step:<27} {_outcome(status, seconds)}", style=style)

    def note(self, text: str) -> None:
        self.bars.console.print(text)


@contextmanager
def terminal(*, steps: bool = True) -> Iterator[Display]:
    """Open the display that suits standard error. ``steps`` leaves a line for each step."""
    if not sys.stderr.isatty() or os.environ.get("TERM") == "dumb":
        yield PlainLines(steps)
        return
    display = Bars(steps)
    with display.bars:
        yield display


def _outcome(status: str, seconds: float) -> str:
    return status if status == "cached" else f"{status} in {seconds:.1f} s"

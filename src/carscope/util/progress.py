"""Progress reporting for long computations. It is silent unless a display is installed."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

T = TypeVar("T")


class Display:
    """The events of a run. This base class ignores them."""

    def start(self, step: str) -> None: ...

    def advance(self, done: int, total: int, unit: str) -> None: ...

    def finish(self, step: str, status: str, seconds: float) -> None: ...

    def note(self, text: str) -> None: ...


_display: ContextVar[Display | None] = ContextVar("display", default=None)


def display() -> Display:
    return _display.get() or Display()


@contextmanager
def shown_on(target: Display) -> Iterator[None]:
    token = _display.set(target)
    try:
        yield
    finally:
        _display.reset(token)


@contextmanager
def part_of(done: int, total: int) -> Iterator[None]:
    """Counts inside the block follow on from ``done`` of ``total``."""
    outer = display()

    class Part(Display):
        def advance(self, inner: int, _total: int, unit: str) -> None:
            outer.advance(done + inner, total, unit)

        def note(self, text: str) -> None:
            outer.note(text)

    with shown_on(Part()):
        yield


def track(items: Sequence[T], unit: str) -> Iterator[T]:
    for done, item in enumerate(items):
        display().advance(done, len(items), unit)
        yield item
    display().advance(len(items), len(items), unit)

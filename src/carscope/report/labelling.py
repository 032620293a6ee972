"""Shortening and wrapping users' names to fit in figures."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from itertools import takewhile

from matplotlib import font_manager

ELLIPSIS = "\N{HORIZONTAL ELLIPSIS}"
_numbers: ContextVar[Mapping[str, int] | None] = ContextVar("numbers", default=None)


@contextmanager
def numbered(concepts: Iterable[str], classes: Iterable[str]) -> Iterator[None]:
    """In every figure, a concept has its number on the page and a class that of its output."""
    numbers = {name: n for n, name in enumerate(classes)}
    token = _numbers.set(numbers | {name: n for n, name in enumerate(concepts, 1)})
    try:
        yield
    finally:
        _numbers.reset(token)


def short(names: Iterable[str], room: int = 16) -> list[str]:
    """Each name, cut in the middle to fit. One that is then unclear gets its number."""
    given, head, numbers = list(names), (room - 1) // 2, _numbers.get() or {}
    drawable = [_drawable(name) for name in given]
    cut = [n if len(n) <= room else n[:head] + ELLIPSIS + n[head + 1 - room :] for n in drawable]
    counts = Counter(cut)
    return [
        f"{numbers.get(name, place)}. {label}" if counts[label] > 1 or drawn != name else label
        for place, (name, drawn, label) in enumerate(zip(given, drawable, cut, strict=True), 1)
    ]


def excerpts(first: str, second: str, room: int = 140) -> list[str]:
    """The same stretch of two texts, round the place where they first differ."""
    same = sum(
        1 for _ in takewhile(lambda pair: pair[0] == pair[1], zip(first, second, strict=False))
    )
    start = max(same - room // 2, 0) if max(len(first), len(second)) > room else 0
    return [
        ELLIPSIS * bool(start) + text[start : start + room] + ELLIPSIS * (len(text) > start + room)
        for text in (first, second)
    ]


def wrapped(name: str, room: int) -> list[str]:
    """Lines that fit, broken after a space or punctuation where there is any."""
    return re.findall(rf".{{1,{room}}}$|.{{1,{room - 1}}}[\W_]|.{{{room}}}", name)


def _drawable(name: str) -> str:
    return "".join(c if ord(c) in _glyphs() and c.isprintable() else "?" for c in name)


@cache
def _glyphs() -> frozenset[int]:
    return frozenset(font_manager.get_font(font_manager.findfont("DejaVu Sans")).get_charmap())

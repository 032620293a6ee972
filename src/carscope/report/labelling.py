"""Shortening and wrapping users' names to fit in figures."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from os.path import commonprefix

import matplotlib

from carscope.util.fonts import drawable_letters, fonts_for

ELLIPSIS = "\N{HORIZONTAL ELLIPSIS}"
_numbers: ContextVar[Mapping[str, tuple[str, int]] | None] = ContextVar("numbers", default=None)


@contextmanager
def numbered(
    concepts: Collection[str], classes: Collection[str], others: Iterable[str] = ()
) -> Iterator[None]:
    """Number the concepts as the page does, and the classes by output, for ``short`` to use.

    The figures get fonts that can draw those names, and the ``others``.
    """
    numbers = {name: ("class", n) for n, name in enumerate(classes)}
    token = _numbers.set(numbers | {name: ("concept", n) for n, name in enumerate(concepts, 1)})
    try:
        with matplotlib.rc_context(
            {"font.family": fonts_for("".join([*concepts, *classes, *others]))}
        ):
            yield
    finally:
        _numbers.reset(token)


def short(names: Iterable[str], room: int = 16) -> list[str]:
    """Cut each name in the middle to fit. One that is then unclear gets its number."""
    given, head, numbers = list(names), (room - 1) // 2, _numbers.get() or {}
    cut = [n if len(n) <= room else n[:head] + ELLIPSIS + n[head + 1 - room :] for n in given]
    counts, letters, labels = Counter(cut), drawable_letters(), []
    for place, (name, label) in enumerate(zip(given, cut, strict=True), 1):
        kind, number = numbers.get(name, ("no.", place))
        if not all(ord(letter) in letters and letter.isprintable() for letter in label):
            labels.append(f"{kind} {number}")  # no font on this machine has its letters
        else:
            labels.append(f"{number}. {label}" if counts[label] > 1 else label)
    return labels


def excerpts(first: str, second: str, room: int = 140) -> list[str]:
    """Cut the same stretch from two texts, round the place where they first differ."""
    same = len(commonprefix([first, second]))  # noqa: RUF071 (texts, not paths)
    start = max(same - room // 2, 0) if max(len(first), len(second)) > room else 0
    return [
        ELLIPSIS * bool(start) + text[start : start + room] + ELLIPSIS * (len(text) > start + room)
        for text in (first, second)
    ]


def wrapped(name: str, room: int) -> list[str]:
    """Break a name into lines that fit, after a space or punctuation where there is any."""
    return re.findall(rf".{{1,{room}}}$|.{{1,{room - 1}}}[\W_]|.{{{room}}}", name)

"""Users' names in figures, which have little room and one font."""

from collections import Counter
from collections.abc import Iterable
from functools import cache

from matplotlib import font_manager

ELLIPSIS = "\N{HORIZONTAL ELLIPSIS}"


def short(names: Iterable[str], room: int = 16) -> list[str]:
    """Each name, cut in the middle to fit. One that is then unclear gets its number in the list."""
    given = list(names)
    drawable = [
        "".join(c if ord(c) in _glyphs() and c.isprintable() else "?" for c in n) for n in given
    ]
    head = (room - 1) // 2
    cut = [n if len(n) <= room else n[:head] + ELLIPSIS + n[head + 1 - room :] for n in drawable]
    counts = Counter(cut)
    return [
        f"{number}. {label}" if counts[label] > 1 or drawn != name else label
        for number, (name, drawn, label) in enumerate(zip(given, drawable, cut, strict=True), 1)
    ]


@cache
def _glyphs() -> frozenset[int]:
    return frozenset(font_manager.get_font(font_manager.findfont("DejaVu Sans")).get_charmap())

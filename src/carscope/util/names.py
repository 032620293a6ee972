"""Escaping users' names for use in metric names and file names."""

import hashlib
import re
from collections import Counter

_UNSAFE = re.compile(r"[^A-Za-z0-9_.-]|(?<![A-Za-z0-9])[.-]|[.-](?![A-Za-z0-9])")
_LONGEST = 70  # three of these fit in MLflow's 250 characters


def escape(name: str) -> str:
    """Keep ASCII letters, digits, ``_``, and a ``.`` or ``-`` between two letters or digits.

    Every other UTF-8 byte becomes ``--`` and two hex digits, so no two names collide. A result
    that is too long ends in ``---`` and a digest instead.
    """
    escaped = _UNSAFE.sub(lambda match: "".join(f"--{b:02x}" for b in match[0].encode()), name)
    if len(escaped) > _LONGEST:
        return f"{escaped[: _LONGEST - 19]}---{hashlib.sha256(name.encode()).hexdigest()[:16]}"
    return escaped or "--"


def file_stem(position: int, name: str) -> str:
    # The position keeps "Loop" and "loop" apart on disks that ignore case.
    return f"{position + 1}-{escape(name)}"


def distinct(names: list[str]) -> list[str]:
    """Put its position after any name that repeats, as "crane" does in ImageNet."""
    counts = Counter(names)
    return [name if counts[name] == 1 else f"{name} ({n})" for n, name in enumerate(names)]

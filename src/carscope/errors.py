"""Errors that a user can cause. Each message names the cause and the remedy."""

import difflib
from collections.abc import Iterable
from numbers import Integral


class CarscopeError(Exception):
    """Root of carscope's errors. The command line prints it and exits with status 1."""


class InputError(CarscopeError, ValueError):
    """A bad argument, parameter or file. The command line exits with status 2."""


def unknown(kind: str, name: object, known: Iterable[str], *, where: str = "") -> InputError:
    """The error for a name that is not among ``known``, suggesting the nearest."""
    names = list(known)
    spelling = {candidate.lower(): candidate for candidate in names}
    typed = str(name).lower()
    near = difflib.get_close_matches(typed, spelling, n=1, cutoff=0.55)
    near = near or [candidate for candidate in spelling if candidate.endswith(f".{typed}")]
    hint = f"Did you mean {spelling[near[0]]!r}? " if near else ""
    if near and len(names) > 12:
        return InputError(f"Unknown {kind} {name!r}{where}. {hint.strip()}")
    listed = ", ".join(names[:30]) + (", ..." if len(names) > 30 else "")
    return InputError(f"Unknown {kind} {name!r}{where}. {hint}Choose from: {listed}.")


def require_count(name: str, value: object, *, least: int = 1) -> None:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise InputError(f"{name} must be a whole number of at least {least}, not {value!r}.")

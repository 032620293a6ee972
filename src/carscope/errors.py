"""Errors that a user can cause. Each message names the cause and the remedy."""

import difflib
import sys
import traceback
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from numbers import Integral
from pathlib import Path
from typing import Any


class CarscopeError(Exception):
    """Root of carscope's errors. The command line prints it and exits with status 1.

    Examples
    --------
    >>> import carscope
    >>> try:
    ...     carscope.edits.one_of(["India", "India"])
    ... except carscope.CarscopeError as error:
    ...     print(error)
    The edit one_of has 'India' twice. List each term once.
    """


class InputError(CarscopeError, ValueError):
    """A bad argument, parameter or file. The command line exits with status 2."""


class UnreadableError(InputError):
    """One example cannot be read. The others may be fine."""


class FinishedRunError(CarscopeError):
    """A run whose results were written, though one of its studies failed."""

    def __init__(self, message: str, manifest: Mapping[str, Any]) -> None:
        super().__init__(message)
        self.manifest = manifest


class GateError(FinishedRunError):
    """A finished run that breaches a gate. The command line exits with status 3."""


def unknown(kind: str, name: object, known: Iterable[str], *, where: str = "") -> InputError:
    """The error for a name that is not among ``known``, suggesting the nearest."""
    names = list(known)
    spelling = {candidate.lower(): candidate for candidate in names}
    typed = str(name).lower()
    near = [candidate for candidate in spelling if candidate.endswith(f".{typed}")]
    if typed in spelling or not near:
        near = difflib.get_close_matches(typed, spelling, n=1, cutoff=0.55)
    hint = f"Did you mean {spelling[near[0]]!r}? " if near else ""
    if near and len(names) > 12:
        return InputError(f"Unknown {kind} {name!r}{where}. {hint.strip()}")
    listed = ", ".join(names[:30]) + (", ..." if len(names) > 30 else "")
    return InputError(f"Unknown {kind} {name!r}{where}. {hint}Choose from: {listed}.")


def first_line(error: BaseException) -> str:
    """Another library's message, as a clause for one of ours."""
    return (str(error).strip() or type(error).__name__).splitlines()[0].rstrip(".")


def invalid_yaml(origin: str, error: Exception, remedy: str) -> InputError:
    mark = getattr(error, "problem_mark", None)
    line = f" at line {mark.line + 1}" if mark else ""
    problem = getattr(error, "problem", None) or str(error).splitlines()[0]
    return InputError(
        f"{origin} is not valid YAML{line}: {problem}. Write 'key: value', indent with spaces, "
        f"and {remedy}."
    )


def require_count(name: str, value: object, *, least: int = 1) -> None:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise InputError(f"{name} must be a whole number of at least {least}, not {value!r}.")


@contextmanager
def user_code(doing: str, remedy: str = "Correct it, or the spec") -> Iterator[None]:
    """An error in someone else's code, with its place, in one line."""
    try:
        yield
    except CarscopeError:
        raise
    except (Exception, SystemExit) as error:  # a training script may parse arguments on import
        frames = traceback.extract_tb(error.__traceback__)
        ours = (sys.prefix, sys.base_prefix, "<", str(Path(__file__).parent))
        theirs = [frame for frame in frames if not frame.filename.startswith(ours)]
        place = f" at {theirs[-1].filename} line {theirs[-1].lineno}" if theirs else ""
        reason = first_line(error)
        raise InputError(
            f"{doing} failed{place}, with {type(error).__name__}: {reason:.300}. {remedy}."
        ) from error

"""Checking an edit's arguments, whether they come from Python or, as text, from a spec."""

from collections.abc import Callable
from functools import wraps
from inspect import signature
from typing import Annotated, ParamSpec

from pydantic import Field, ValidationError, validate_call

from carscope.concepts.concept import Concept
from carscope.errors import InputError

P = ParamSpec("P")
Share = Annotated[float, Field(gt=0, le=1)]
Words = Annotated[str, Field(pattern=r"\S")]


def checked(edit: Callable[P, Concept]) -> Callable[P, Concept]:
    validated, names = validate_call(edit), list(signature(edit).parameters)

    @wraps(edit)
    def call(*args: P.args, **kwargs: P.kwargs) -> Concept:
        try:
            return validated(*args, **kwargs)
        except ValidationError as error:
            problem = error.errors()[0]
            place = problem["loc"][0]
            name = names[place] if isinstance(place, int) and place < len(names) else place
            reason = problem["msg"].removeprefix("Value error, ")
            raise InputError(
                f"The edit {edit.__name__} has a problem with {name!r}: {reason}. Its arguments "
                f"are {', '.join(names)}."
            ) from None

    return call

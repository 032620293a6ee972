"""Telling a Prefect server that is restarting from one that refuses."""

from collections.abc import Callable
from typing import TypeVar

import httpx

from carscope.util.retrying import with_retries

T = TypeVar("T")


def is_outage(error: BaseException) -> bool:
    """Return whether the server is down. Behind a proxy or without its database, it answers 5xx."""
    if isinstance(error, httpx.HTTPStatusError):
        return error.response.status_code >= 500
    return isinstance(error, httpx.TransportError)


def ask(question: Callable[[], T]) -> T:
    return with_retries(question, "Prefect", is_outage)

"""Calling MLflow with retries, and explaining its errors."""

from collections.abc import Callable
from typing import TypeVar

from carscope.errors import CarscopeError, first_line
from carscope.util.retrying import with_retries
from carscope.util.wording import redacted

T = TypeVar("T")
REFUSED = "it refuses the credentials in MLFLOW_TRACKING_USERNAME and MLFLOW_TRACKING_PASSWORD"


def call_mlflow(action: Callable[[], T], failure: Callable[[str], CarscopeError]) -> T:
    """Call ``action`` with retries. ``failure`` makes the error from a clause with the reason."""
    try:
        return with_retries(action, "MLflow", _is_transient)
    except CarscopeError:
        raise
    except Exception as error:  # MLflow lets its databases' and artifact stores' errors through
        reason = first_line(error)
        if _is_unanswered(error):
            reason = "it does not answer"
        elif _status(error) in (401, 403):
            reason = REFUSED
        ours = failure(reason)
        raise type(ours)(redacted(str(ours))) from None


def _is_unanswered(error: BaseException | None) -> bool:
    """Look for the HTTP client's error behind the one that MLflow raises in its place."""
    from urllib3.exceptions import MaxRetryError

    return error is not None and (
        isinstance(error, MaxRetryError) or _is_unanswered(error.__context__)
    )


def _status(error: Exception) -> int:
    response = getattr(error, "response", None)
    if hasattr(response, "status_code"):
        return response.status_code  # type: ignore[union-attr]
    return getattr(error, "get_http_status_code", lambda: 500)()


def _is_transient(error: Exception) -> bool:
    return not isinstance(error, CarscopeError) and _status(error) >= 500

"""Calling MLflow: waiting out an outage, and putting its errors in words."""

from collections.abc import Callable
from typing import TypeVar

from carscope.errors import CarscopeError, first_line
from carscope.patience import patiently
from carscope.redaction import redacted

T = TypeVar("T")
REFUSED = "it refuses the credentials in MLFLOW_TRACKING_USERNAME and MLFLOW_TRACKING_PASSWORD"


def call_mlflow(action: Callable[[], T], failure: Callable[[str], CarscopeError]) -> T:
    """``failure`` makes the error to raise from a clause with the reason."""
    try:
        return patiently(action, "MLflow", _may_pass)
    except CarscopeError:
        raise
    except Exception as error:  # MLflow lets its databases' and artifact stores' errors through
        reason = first_line(error)
        if "Max retries exceeded" in reason:
            reason = "it does not answer"
        elif _status(error) in (401, 403):
            reason = REFUSED
        ours = failure(reason)
        raise type(ours)(redacted(str(ours))) from None


def _status(error: Exception) -> int:
    response = getattr(error, "response", None)
    if hasattr(response, "status_code"):
        return response.status_code  # type: ignore[union-attr]
    return getattr(error, "get_http_status_code", lambda: 500)()


def _may_pass(error: Exception) -> bool:
    return not isinstance(error, CarscopeError) and _status(error) >= 500

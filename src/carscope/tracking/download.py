"""Fetching artifacts from MLflow."""

import atexit
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from carscope import environment
from carscope.errors import InputError, first_line
from carscope.home import home
from carscope.redaction import redacted
from carscope.tracking.location import Tracking


def run_folder(uri: str) -> Path:
    """The output folder that the run ``runs:/ID`` holds."""
    return download(uri.rstrip("/") + "/")


def download(uri: str) -> Path:
    """A ``runs:/`` or ``models:/`` URI's file or folder, in a place that goes with the process."""
    environment.set_defaults(environment.NO_TELEMETRY)
    from mlflow.artifacts import download_artifacts

    tracking = Tracking.configured(home())
    if tracking.database and not tracking.database.exists():
        raise InputError(
            f"Cannot fetch {uri}: there is no MLflow database at {tracking.database}. Set "
            "MLFLOW_TRACKING_URI to the server or database that holds it."
        )
    target = tempfile.mkdtemp(prefix="carscope-")
    atexit.register(shutil.rmtree, target, ignore_errors=True)
    try:
        with _pointing_at(tracking.uri):
            return Path(download_artifacts(uri, dst_path=target))
    except Exception as error:  # each store and artifact repository has its own
        reason = first_line(error)
        raise InputError(
            redacted(
                f"Cannot fetch {uri} from MLflow at {tracking.uri}: {reason}. Check the URI and "
                "MLFLOW_TRACKING_URI."
            )
        ) from None


@contextmanager
def _pointing_at(uri: str) -> Iterator[None]:
    """Parts of MLflow's download ignore a tracking URI that is passed, and use the global one."""
    name = "MLFLOW_TRACKING_URI"
    earlier = os.environ.get(name)
    os.environ[name] = uri
    try:
        yield
    finally:
        os.environ.pop(name)
        os.environ.update({} if earlier is None else {name: earlier})

"""Fetching artifacts from MLflow."""

import atexit
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from carscope.config.environment import NO_TELEMETRY, home, set_defaults
from carscope.errors import InputError
from carscope.tracking.calls import call_mlflow
from carscope.tracking.location import Tracking


def run_folder(uri: str) -> Path:
    """Download the output folder that the run ``runs:/ID`` holds."""
    return download(uri.rstrip("/") + "/")


def run_figures(uri: str) -> Path:
    """Download a run's folder without its probes, weights and report, which may be large."""
    folder = _scratch()
    for name in ("manifest.json", "metrics.json", "tables"):
        download(f"{uri.rstrip('/')}/{name}", folder)
    return folder


def download(uri: str, folder: Path | None = None) -> Path:
    """Download a ``runs:/`` or ``models:/`` URI, by default to a folder deleted at exit."""
    tracking, target = existing_tracking(uri), folder or _scratch()
    from mlflow.artifacts import download_artifacts

    with _pointing_at(tracking.uri):
        return call_mlflow(
            lambda: Path(download_artifacts(uri, dst_path=str(target))),
            lambda reason: InputError(
                f"Cannot fetch {uri} from MLflow at {tracking.uri}: {reason}. Check the URI and "
                "MLFLOW_TRACKING_URI."
            ),
        )


def existing_tracking(uri: str) -> Tracking:
    """Require MLflow's database to exist. Call it first, as MLflow would make an empty one."""
    set_defaults(NO_TELEMETRY)
    tracking = Tracking.configured(home())
    if tracking.database and not tracking.database.exists():
        raise InputError(
            f"Cannot fetch {uri}: there is no MLflow database at {tracking.database}. Set "
            "MLFLOW_TRACKING_URI to the server or database that holds it."
        )
    return tracking


def _scratch() -> Path:
    folder = tempfile.mkdtemp(prefix="carscope-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return Path(folder)


@contextmanager
def _pointing_at(uri: str) -> Iterator[None]:
    """Set the global tracking URI, as parts of MLflow's download ignore one that is passed."""
    name = "MLFLOW_TRACKING_URI"
    earlier = os.environ.get(name)
    os.environ[name] = uri
    try:
        yield
    finally:
        os.environ.pop(name)
        os.environ.update({} if earlier is None else {name: earlier})

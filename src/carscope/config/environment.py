"""Environment variables: the working folder, and settings that libraries read when imported."""

import os
from contextlib import suppress
from pathlib import Path

from carscope.util.files import require_writable

NO_TELEMETRY = {
    "DO_NOT_TRACK": "1",
    "DVC_NO_ANALYTICS": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_MODEL_CATALOG_URI": "",
    "ORT_DISABLE_TELEMETRY": "1",
    "PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY": "false",
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
    "PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT": "false",
}
QUIET = {
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
    "MLFLOW_LOGGING_LEVEL": "CRITICAL",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    "PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL": "CRITICAL",
    # MLflow's default waits four minutes for a server that is not there.
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "3",
}
# By default, idle threads spin for so long that two runs sharing the cores each take several times
# as long as they would in turn.
SHARED_CORES = {"GOMP_SPINCOUNT": "2000", "KMP_BLOCKTIME": "1"}


def set_defaults(settings: dict[str, str] = NO_TELEMETRY | QUIET | SHARED_CORES) -> None:
    """Set each of these environment variables, unless the user has set it."""
    for name, value in settings.items():
        os.environ.setdefault(name, value)
    # A proxy cannot reach this machine's loopback.
    bypassed = os.environ.get("no_proxy") or os.environ.get("NO_PROXY")
    hosts = "*" if bypassed == "*" else ",".join(filter(None, [bypassed, "127.0.0.1"]))
    os.environ.update(no_proxy=hosts, NO_PROXY=hosts)


def home() -> Path:
    """Return the folder that holds the store, downloads and the embedded databases."""
    folder = Path(os.environ.get("CARSCOPE_HOME") or "~/.carscope").expanduser().resolve()
    with suppress(OSError):  # the next line says why
        folder.mkdir(mode=0o700, parents=True)  # or other users could read what passwords guard
    require_writable(folder, "working folder", "Set CARSCOPE_HOME to a folder that you can write.")
    return folder

"""Serving MLflow's UI for a database that has no server."""

import hashlib
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from carscope.services.local_server import login_in, shared_server
from carscope.tracking.database import ensure_database
from carscope.tracking.location import Tracking
from carscope.util.wording import redacted

LOGIN, SIGN_IN = "CARSCOPE_MLFLOW_LOGIN", "/sign-in"


@contextmanager
def mlflow_ui(home: Path) -> Iterator[tuple[str, str]]:
    """Yield an address to print and one to open. Both sign in to a private server's UI."""
    tracking = Tracking.configured(home)
    if tracking.is_server:
        yield (f"{redacted(tracking.uri)}/#/experiments?workflowType=machine_learning",) * 2
        return
    ensure_database(tracking)
    login = login_in(home / "mlflow")

    def launch(port: int) -> tuple[list[str], Mapping[str, str]]:
        command = ["mlflow", "server", "--host", "127.0.0.1", "--port", str(port), "--workers", "1"]
        command += ["--app-name", "carscope"]  # mlflow_gate.py, by its entry point
        settings = {
            LOGIN: login,
            "MLFLOW_BACKEND_STORE_URI": tracking.uri,  # an argument would show its password in ps
            "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
            "MLFLOW_LOGGING_LEVEL": "INFO",
        }
        return command, {**os.environ, **settings}

    folder = home / "mlflow" / f"ui-{hashlib.sha256(tracking.uri.encode()).hexdigest()[:8]}"
    with shared_server("MLflow", folder, launch) as server:
        server.wait_until_ready("/health")
        yield server.sign_in(SIGN_IN, login)

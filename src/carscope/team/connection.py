"""What deploying and working both need: a Prefect server, a shared store and a shared MLflow."""

import os
from pathlib import Path

from carscope.errors import InputError
from carscope.services.prefect_server import Prefect
from carscope.storage.store import Store

SHARED = {
    "PREFECT_API_URL": "the Prefect server, such as http://HOST:4200/api",
    "CARSCOPE_STORE": "the store, such as s3://carscope/store",
    "MLFLOW_TRACKING_URI": "the MLflow server, such as http://HOST:5000",
}


def require_settings() -> None:
    if missing := [f"{name} to {what}" for name, what in SHARED.items() if not os.getenv(name)]:
        raise InputError(
            f"Workers share no disk, so they need servers. Set {'; '.join(missing)}. "
            "docs/operations.md says how to start them."
        )


def connect(home: Path) -> Store:
    """Wrong credentials are then found now, and not in the night."""
    Prefect(os.environ["PREFECT_API_URL"], None).wait()
    store = Store.in_home(home)
    store.put("reachable", {})
    return store

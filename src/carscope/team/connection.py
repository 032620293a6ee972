"""Checking the servers that deployments and workers need: Prefect, the store and MLflow."""

import os
from pathlib import Path

from carscope.errors import InputError
from carscope.services.prefect_server import Prefect
from carscope.storage.disk import DiskStore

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


def connect(home: Path) -> DiskStore:
    """Try Prefect and the store once, so that wrong credentials show before a scheduled run."""
    Prefect(os.environ["PREFECT_API_URL"], None).wait()
    store = DiskStore.in_home(home)
    store.put("reachable", {})
    return store

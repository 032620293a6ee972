"""Where runs are recorded. Nothing here imports MLflow, which takes seconds."""

import os
import sqlite3
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import quote, unquote

SQLITE = "sqlite:///"
KEPT = ("FINISHED", "active")  # a run's status and lifecycle stage


@dataclass(frozen=True)
class Tracking:
    uri: str = field(repr=False)  # may hold a password
    folder: Path  # for locks, and for artifacts where no server keeps them

    @classmethod
    def configured(cls, home: Path) -> "Tracking":
        folder = home / "mlflow"
        uri = os.environ.get("MLFLOW_TRACKING_URI") or sqlite_uri(folder / "mlflow.db")
        if database := cls(uri, folder).database:
            return cls(sqlite_uri(database), database.parent)
        return cls(uri, folder)

    @property
    def database(self) -> Path | None:
        """The SQLite file, if that is the store."""
        if self.uri.startswith(SQLITE) and "?" not in self.uri:
            return Path(unquote(self.uri.removeprefix(SQLITE))).absolute()
        return None

    @property
    def is_server(self) -> bool:
        return self.uri.startswith(("http://", "https://"))

    def surely_has(self, run_id: str) -> bool:
        """Return whether the run is finished and not deleted, or False if that is slow to learn."""
        if not self.database:
            return self.is_server and _state_on_server(self.uri, run_id) == KEPT
        query = "SELECT status, lifecycle_stage FROM runs WHERE run_uuid = ?"
        try:
            with closing(sqlite3.connect(f"{self.database.as_uri()}?mode=ro", uri=True)) as db:
                return db.execute(query, (run_id,)).fetchone() == KEPT
        except sqlite3.Error:
            return False


def sqlite_uri(database: Path) -> str:
    return SQLITE + quote(str(database))


def _state_on_server(uri: str, run_id: str) -> tuple[str, str] | None:
    import httpx

    user, password, token = (
        os.environ.get(f"MLFLOW_TRACKING_{name}") for name in ("USERNAME", "PASSWORD", "TOKEN")
    )
    try:
        run = httpx.get(
            f"{uri.rstrip('/')}/api/2.0/mlflow/runs/get?run_id={run_id}",
            auth=(user, password) if user and password else None,
            headers={"Authorization": f"Bearer {token}"} if token else None,
        ).json()["run"]["info"]
        return run["status"], run["lifecycle_stage"]
    except Exception:  # the run is then made in full, and MLflow's own client reports any fault
        return None

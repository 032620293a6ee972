"""Where runs are recorded. Nothing here imports MLflow, which takes seconds."""

import base64
import http.client
import json
import os
import sqlite3
import urllib.request
from contextlib import closing
from dataclasses import dataclass, field
from functools import cache
from importlib.metadata import version
from pathlib import Path
from urllib.parse import quote, unquote

SQLITE = "sqlite:///"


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
            path = self.uri.removeprefix(SQLITE)
            return Path(unquote(path) if _decodes_paths() else path).absolute()
        return None

    @property
    def is_server(self) -> bool:
        return self.uri.startswith(("http://", "https://"))

    def surely_has(self, run_id: str) -> bool:
        """Whether the run is finished and not deleted. False if that is not quickly known."""
        try:
            return self._state(run_id) == ("FINISHED", "active")
        except (OSError, ValueError, KeyError, sqlite3.Error, http.client.HTTPException):
            return False

    def _state(self, run_id: str) -> tuple[str, str] | None:
        if self.database:
            query = "SELECT status, lifecycle_stage FROM runs WHERE run_uuid = ?"
            with closing(sqlite3.connect(f"{self.database.as_uri()}?mode=ro", uri=True)) as db:
                return db.execute(query, (run_id,)).fetchone()
        if not self.is_server or "@" in self.uri:
            return None
        url = f"{self.uri.rstrip('/')}/api/2.0/mlflow/runs/get?run_id={run_id}"
        request = urllib.request.Request(url)
        if authorization := _authorization():
            request.add_unredirected_header("Authorization", authorization)
        with urllib.request.urlopen(request, timeout=5) as response:
            info = json.load(response)["run"]["info"]
        return info["status"], info["lifecycle_stage"]


def sqlite_uri(database: Path) -> str:
    return SQLITE + (quote(str(database)) if _decodes_paths() else str(database))


@cache
def _decodes_paths() -> bool:
    """SQLAlchemy reads %20 in a database's path as a space only from 2.1."""
    return not version("sqlalchemy").startswith(("1.", "2.0."))


def _authorization() -> str | None:
    user, password, token = (
        os.environ.get(f"MLFLOW_TRACKING_{name}") for name in ("USERNAME", "PASSWORD", "TOKEN")
    )
    if user and password:
        return f"Basic {base64.b64encode(f'{user}:{password}'.encode()).decode()}"
    return f"Bearer {token}" if token else None

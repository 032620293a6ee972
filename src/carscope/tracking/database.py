"""Creating MLflow's SQLite database so that neither a kill nor a second run can break it."""

import secrets

from mlflow import MlflowClient

from carscope.tracking.location import Tracking, sqlite_uri
from carscope.util.files import PARTIAL, locked


def ensure_database(tracking: Tracking) -> None:
    database = tracking.database
    if database is None or database.exists():
        return
    with locked(tracking.folder / ".carscope-create.lock"):
        if database.exists():
            return
        for leftover in tracking.folder.glob(f".*{PARTIAL}.db*"):
            leftover.unlink()
        # The tables are made in many steps, so make them under another name.
        partial = tracking.folder / f".{secrets.token_hex(8)}{PARTIAL}.db"
        MlflowClient(sqlite_uri(partial)).search_experiments(max_results=1)
        partial.replace(database)

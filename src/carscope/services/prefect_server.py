"""Connecting to the configured Prefect server, or to a private one."""

import os
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

from carscope.config.environment import NO_TELEMETRY
from carscope.errors import CarscopeError
from carscope.services.local_server import LocalServer, login_in, shared_server
from carscope.tracking.location import sqlite_uri
from carscope.util.files import write_atomically
from carscope.util.wording import redacted

DRAIN_TIMEOUT = 30  # seconds
# These serve deployments, which a private server never has, and poll its database all the time.
UNUSED_SERVICES = (
    "CANCELLATION_CLEANUP",
    "CLEANUP_RECONCILER",
    "FOREMAN",
    "LATE_RUNS",
    "PAUSE_EXPIRATIONS",
    "REPOSSESSOR",
    "SCHEDULER",
    "TRIGGERS",
)
SIGN_IN = b"""<!doctype html><html><script>
localStorage.setItem("prefect-password", location.hash.slice(1));
location.replace("/");
</script></html>"""


class Prefect:
    """A server that may still be starting. Use the time for imports, then call ``wait``."""

    def __init__(self, api_url: str, local: LocalServer | None) -> None:
        self.api_url, self._local = api_url, local
        self._since = datetime.now(UTC)

    def sign_in(self) -> tuple[str, str]:
        """Return an address to print and one to open. Both sign in to a private server's UI."""
        if not self._local:
            beside_api = self.api_url.rstrip("/").removesuffix("/api")
            return (redacted(os.environ.get("PREFECT_UI_URL") or beside_api),) * 2
        write_atomically(self._local.folder / "ui/v2/sign-in.html", SIGN_IN)
        return self._local.sign_in("/v2/sign-in.html", login_in(self._local.folder))

    def wait(self) -> None:
        from prefect.client.orchestration import get_client

        if self._local:
            self._local.wait_until_ready("/api/health")
            (self._local.folder / "first-start").unlink(missing_ok=True)
            if self._local.started_here:
                _close_abandoned_runs(before=self._since)
            return
        try:
            with get_client(sync_client=True) as client:
                client.read_flows(limit=1)  # unlike the health check, this needs credentials
        except Exception as error:
            reason = (str(error) or type(error).__name__).splitlines()[0]
            raise CarscopeError(
                redacted(
                    f"Cannot use the Prefect server at {self.api_url}: {reason}. Check it and its "
                    "credentials, or unset PREFECT_API_URL to use a private one."
                )
            ) from None

    def drain(self, task_runs: int) -> None:
        """Wait for the private server to store this run's tasks, which reach it as events."""
        from prefect.client.orchestration import get_client
        from prefect.client.schemas.filters import TaskRunFilter

        deadline = time.monotonic() + DRAIN_TIMEOUT
        recent = TaskRunFilter.model_validate({"start_time": {"after_": self._since}})
        with suppress(Exception), get_client(sync_client=True) as client:
            while self._local and time.monotonic() < deadline:
                states = [run.state for run in client.read_task_runs(task_run_filter=recent)]
                if sum(bool(state and state.is_final()) for state in states) >= task_runs:
                    return
                time.sleep(0.1)


@contextmanager
def prefect_server(home: Path) -> Iterator[Prefect]:
    """Use the configured server or a private one. Enter this before Prefect is imported."""
    if configured := os.environ.get("PREFECT_API_URL"):
        yield Prefect(configured, None)
        return
    folder = home / "prefect"
    password = login_in(folder)
    with shared_server("Prefect", folder, partial(_launch, folder, password)) as server:
        os.environ["PREFECT_API_AUTH_STRING"] = password
        for name in ("API_KEY", "PROFILE", "UI_URL"):
            os.environ.pop(f"PREFECT_{name}", None)  # they belong to some other server
        os.environ.update(_private(folder), PREFECT_API_URL=f"{server.url}/api")
        try:
            yield Prefect(os.environ["PREFECT_API_URL"], server)
        finally:
            send_last_events()


def _private(folder: Path) -> dict[str, str]:
    return {"PREFECT_HOME": str(folder), "PREFECT_PROFILES_PATH": str(folder / "profiles.toml")}


def _launch(folder: Path, password: str, port: int) -> tuple[list[str], Mapping[str, str]]:
    # A first start that was killed leaves half a database, which never held a run.
    marker = folder / "first-start"
    if marker.exists() or not (folder / "prefect.db").exists():
        marker.touch()
        for leftover in [*folder.glob("prefect.db*"), folder / "memo_store.toml"]:
            leftover.unlink(missing_ok=True)
    inherited = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith("PREFECT_") or name in NO_TELEMETRY
    }
    url, database = f"http://127.0.0.1:{port}", sqlite_uri(folder / "prefect.db")
    settings = {
        "PREFECT_SERVER_DATABASE_CONNECTION_URL": database.replace("sqlite", "sqlite+aiosqlite", 1),
        **({"PREFECT_SERVER_API_AUTH_STRING": password} if password else {}),
        "PREFECT_SERVER_DATABASE_TIMEOUT": "60",
        "PREFECT_SERVER_API_CORS_ALLOWED_ORIGINS": url,
        "PREFECT_SERVER_UI_API_URL": "/api",
        "PREFECT_SERVER_UI_STATIC_DIRECTORY": str(folder / "ui"),
        "PREFECT_API_BLOCKS_REGISTER_ON_START": "false",  # none is used, and it takes seconds
        # Whole seconds: Prefect rounds a fraction down to 0, and then spins on one core.
        "PREFECT_SERVER_SERVICES_TASK_RUN_RECORDER_FLUSH_INTERVAL": "1",
        **{f"PREFECT_SERVER_SERVICES_{name}_ENABLED": "false" for name in UNUSED_SERVICES},
    }
    command = ["prefect", "server", "start", "--host", "127.0.0.1", "--port", str(port)]
    return command, inherited | _private(folder) | settings


def _close_abandoned_runs(before: datetime) -> None:
    """Mark as crashed the runs that were still "Running" when the server started."""
    from prefect.client.orchestration import get_client
    from prefect.client.schemas.filters import FlowRunFilter
    from prefect.states import Crashed

    running = FlowRunFilter.model_validate(
        {"state": {"type": {"any_": ["RUNNING"]}}, "start_time": {"before_": before}}
    )
    with get_client(sync_client=True) as client:
        for run in client.read_flow_runs(flow_run_filter=running):
            client.set_flow_run_state(
                run.id, Crashed(message="The process was killed."), force=True
            )


def send_last_events() -> None:
    """Flush logs and events. Prefect does so only at exit, after a private server has gone."""
    if "prefect.events.worker" in sys.modules:
        from prefect.events.worker import EventsWorker
        from prefect.logging.handlers import APILogWorker

        for worker in (APILogWorker, EventsWorker):
            worker.drain_all(timeout=DRAIN_TIMEOUT)

"""Running one loopback server for each folder, shared by every command that needs it.

Three locks in the folder coordinate them. Users share ``lease``, and the server stops when it can
take that alone. The server holds ``alive``. Whoever may start it holds ``starting``.
"""

import http.client
import secrets
import socket
import subprocess
import sys
import time
import urllib.request
from base64 import b64encode
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from carscope.errors import CarscopeError
from carscope.services.host import GRACE
from carscope.util.files import can_lock, locked

START_TIMEOUT = 300  # seconds; a first start on a busy machine is slow

# port -> the module to run with its arguments, and its environment
Launch = Callable[[int], tuple[list[str], Mapping[str, str]]]


@dataclass(frozen=True)
class LocalServer:
    name: str
    folder: Path
    url: str
    started_here: bool

    def sign_in(self, page: str, login: str) -> tuple[str, str]:
        """Return an address to print and one to open, which give ``login`` to ``page``.

        The second is a file, as other users could read a browser's arguments.
        """
        url = f"{self.url}{page}#{b64encode(login.encode()).decode()}"
        (file := self.folder / "open.html").touch(mode=0o600)
        file.write_text(f'<meta http-equiv="refresh" content="0; url={url}">')
        return url, file.as_uri()

    def wait_until_ready(self, health_path: str) -> None:
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        deadline = time.monotonic() + START_TIMEOUT
        while not can_lock(self.folder / "alive", shared=True) and time.monotonic() < deadline:
            try:
                with direct.open(self.url + health_path, timeout=5):
                    return
            except (OSError, http.client.HTTPException):
                time.sleep(0.1)
        raise CarscopeError(
            f"The local {self.name} server did not start: {self.folder / 'server.log'} says why. "
            "If its database is damaged, move that aside and repeat the command."
        )


def login_in(folder: Path) -> str:
    """Return ``carscope:PASSWORD``, which is made once in a file that only this user can read."""
    with locked(folder / "starting"):
        (file := folder / "password").touch(mode=0o600)
        if not file.read_text():
            file.write_text(f"carscope:{secrets.token_hex(20)}")
        return file.read_text()


@contextmanager
def shared_server(name: str, folder: Path, launch: Launch) -> Iterator[LocalServer]:
    """Start the server or join it, without waiting for it. The last user waits for its end."""
    lease, alive = folder / "lease", folder / "alive"
    with ExitStack() as stack:
        stack.callback(_wait_for_stop, lease, alive)
        stack.enter_context(locked(lease, shared=True))
        with locked(folder / "starting"):
            if started := can_lock(alive, shared=True):
                process = _spawn(folder, launch)
                stack.callback(process.poll)
            url = (folder / "url").read_text()
        yield LocalServer(name, folder, url, started)


def _spawn(folder: Path, launch: Launch) -> subprocess.Popen[bytes]:
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command, environment = launch(port)
    (folder / "url").write_text(f"http://127.0.0.1:{port}")
    # The child inherits the locked descriptor, so the lock lasts exactly as long as it does.
    with locked(folder / "alive") as alive, (folder / "server.log").open("wb") as log:
        return subprocess.Popen(
            [sys.executable, "-P", "-m", "carscope.services.host", str(folder / "lease"), *command],
            cwd=folder,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            pass_fds=[alive],
            start_new_session=True,  # Ctrl-C in one run must not stop it for another
        )


def _wait_for_stop(lease: Path, alive: Path) -> None:
    deadline = time.monotonic() + GRACE + 7
    while not can_lock(alive, shared=True) and time.monotonic() < deadline:
        if not can_lock(lease) and can_lock(lease, shared=True):
            return  # others are still using it
        time.sleep(0.05)

"""Run the servers and workers of compose.yaml as plain processes, on loopback.

    python infra/stack.py up DIR [SERVICE]...      start what is not running
    python infra/stack.py down DIR [SERVICE]...    stop it; DIR keeps the data
    python infra/stack.py secrets FILE             write new passwords for compose.yaml

It needs carscope with its [servers] extra, PostgreSQL, OpenSSL and SeaweedFS's weed on the PATH.
"""

import argparse
import fcntl
import json
import os
import pwd
import secrets
import shutil
import signal
import socket
import subprocess
import sys
import time
import urllib.request
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent
PORTS = {"postgres": 5433, "s3": 8333, "prefect": 4200, "mlflow": 5000}
HEALTH = {"s3": "/healthz", "prefect": "/api/health", "mlflow": "/health"}
# Each stage needs those before it.
STAGES = (("postgres", "s3"), ("prefect", "mlflow"), ("cpu", "gpu"))
SERVICES = [service for stage in STAGES for service in stage]
SECRETS = (
    "POSTGRES_PASSWORD",
    "S3_SECRET_KEY",
    "S3_SIGNING_KEY",
    "PREFECT_PASSWORD",
    "MLFLOW_PASSWORD",
    "MLFLOW_SESSION_KEY",
)
START_TIMEOUT, STOP_TIMEOUT = 300, 20  # seconds


class Stack:
    def __init__(self, folder: Path, any_ports: bool = False) -> None:
        self.folder = folder.resolve()
        saved = self.folder / "settings.json"
        if not saved.exists():
            self.folder.mkdir(parents=True, exist_ok=True)
            free = free_ports(11)
            ports = dict(zip(PORTS, free, strict=False)) if any_ports else PORTS
            made = {"secrets": new_secrets(), "ports": ports, "inner_ports": free[4:]}
            write_private(saved, json.dumps(made, indent=1))
        settings = json.loads(saved.read_text())
        self.secrets, self.ports, self.inner_ports = settings.values()
        lines = [f"export {name}={value}\n" for name, value in self.for_clients().items()]
        write_private(self.folder / "env", "".join(lines))

    def url(self, service: str) -> str:
        return f"http://127.0.0.1:{self.ports[service]}"

    def for_clients(self) -> dict[str, str]:
        return {
            "PREFECT_API_URL": f"{self.url('prefect')}/api",
            "PREFECT_API_AUTH_STRING": f"carscope:{self.secrets['PREFECT_PASSWORD']}",
            "MLFLOW_TRACKING_URI": self.url("mlflow"),
            "MLFLOW_TRACKING_USERNAME": "carscope",
            "MLFLOW_TRACKING_PASSWORD": self.secrets["MLFLOW_PASSWORD"],
            "CARSCOPE_STORE": "s3://carscope/store",
            "AWS_ENDPOINT_URL": self.url("s3"),
            "AWS_ACCESS_KEY_ID": "carscope",
            "AWS_SECRET_ACCESS_KEY": self.secrets["S3_SECRET_KEY"],
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
        }

    def up(self, services: Sequence[str], allow_cpu: bool = False) -> None:
        for stage in STAGES:
            wanted = [s for s in stage if s in services and not self.pid(s)]
            for service in wanted:
                self.start(service, allow_cpu)
            for service in wanted:
                self.await_health(service)
                print(service, "is up", *[self.url(service)] if service in HEALTH else [])

    def down(self, services: Sequence[str], timeout: float = STOP_TIMEOUT) -> None:
        for service in reversed(SERVICES):
            if service in services and (pid := self.pid(service)):
                # For PostgreSQL, SIGTERM would wait for every client to leave.
                os.kill(pid, signal.SIGINT if service == "postgres" else signal.SIGTERM)
                if not within(timeout, lambda: not self.pid(service)):  # noqa: B023
                    os.killpg(pid, signal.SIGKILL)
                    within(STOP_TIMEOUT, lambda: not self.pid(service))  # noqa: B023
                print(service, "is down")

    def pid(self, service: str) -> int | None:
        """A service holds a lock on its file, so a number left by a dead one is never used."""
        with suppress(FileNotFoundError), (self.folder / f"{service}.pid").open() as file:
            try:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                return int(file.read())
        return None

    def start(self, service: str, allow_cpu: bool) -> None:
        if service in self.ports and is_taken(self.ports[service]):
            sys.exit(
                f"Port {self.ports[service]}, for {service}, is taken. Change it in "
                f"{self.folder / 'settings.json'}."
            )
        command, options = self.command(service, allow_cpu), {}
        if service == "s3":
            self.make_certificate()
        if service == "postgres":
            self.make_database()
            options = unprivileged()
        with (
            (self.folder / f"{service}.pid").open("w") as marker,
            open(self.folder / f"{service}.log", "ab", opener=private) as log,
        ):
            fcntl.flock(marker, fcntl.LOCK_EX)
            process = subprocess.Popen(
                command,
                env=self.environment(service),
                cwd=self.folder,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
                pass_fds=[marker.fileno()],
                **options,
            )
            marker.write(str(process.pid))

    def command(self, service: str, allow_cpu: bool) -> list[Any]:
        if service == "postgres":
            where = ["-h", "127.0.0.1", "-p", str(self.ports[service]), "-k", ""]
            return [postgres_program("postgres"), "-D", self.folder / service, *where]
        if service == "s3" and not shutil.which("weed", path=self.environment(service)["PATH"]):
            sys.exit("weed is not on the PATH. Install SeaweedFS, such as conda-forge's seaweedfs.")
        if service in HEALTH:
            return ["sh", HERE / "serve.sh", service]
        worker = [sys.executable, "-P", "-m", "carscope", "worker", "--pool", service]
        return worker + ["--allow-cpu"] * allow_cpu

    def environment(self, service: str) -> dict[str, str]:
        ours = ("PREFECT_", "MLFLOW_", "AWS_", "PG")
        variables = {name: value for name, value in os.environ.items() if not name.startswith(ours)}
        variables |= self.for_clients() | {"no_proxy": "127.0.0.1", "NO_PROXY": "127.0.0.1"}
        variables["PATH"] = (
            f"{Path(sys.executable).parent}{os.pathsep}{variables.get('PATH', os.defpath)}"
        )
        if service not in PORTS:
            return variables | {"CARSCOPE_HOME": str(self.folder / service)}
        return variables | {
            "BIND": "127.0.0.1",
            "PORT": str(self.ports[service]),
            "STATE": str(self.folder / service),
            "INNER_PORTS": " ".join(map(str, self.inner_ports)),
            "INNER_CERTIFICATE": str(self.folder / "inner.pem"),
            "PGHOST": "127.0.0.1",
            "PGPORT": str(self.ports["postgres"]),
            "PGPASSWORD": self.secrets["POSTGRES_PASSWORD"],
            "SIGNING_KEY": self.secrets["S3_SIGNING_KEY"],
            "SESSION_KEY": self.secrets["MLFLOW_SESSION_KEY"],
        }

    def make_certificate(self) -> None:
        """SeaweedFS's parts know each other by it. Each start makes a new one."""
        words = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-days", "3650"]
        words += ["-subj", "/CN=carscope", "-addext", "subjectAltName=IP:127.0.0.1", "-keyout", "-"]
        made = subprocess.run(words, capture_output=True, text=True, check=True)
        write_private(self.folder / "inner.pem", made.stdout)

    def make_database(self) -> None:
        if (self.folder / "postgres").exists():
            return
        # Under another name, so that half of one is never taken for a whole one.
        new, owner = self.folder / "postgres.new", unprivileged()
        shutil.rmtree(new, ignore_errors=True)
        new.mkdir(mode=0o700)
        if owner:
            os.chown(new, owner["user"], owner["group"])
        password = f"ALTER ROLE carscope PASSWORD '{self.secrets['POSTGRES_PASSWORD']}';\n"
        steps = {
            ("initdb", "-U", "carscope", "-E", "UTF8", "--no-locale", "-A", "reject"): "",
            ("postgres", "--single"): password + (HERE / "databases.sql").read_text(),
        }
        for (program, *words), text in steps.items():
            command = [postgres_program(program), *words, "-D", new, *["postgres"] * bool(text)]
            done = subprocess.run(
                command, input=text, capture_output=True, text=True, cwd="/", **owner
            )
            if done.returncode:
                who = " As root, choose a folder that other users can reach." * bool(owner)
                sys.exit(f"PostgreSQL cannot make its database.{who}\n{done.stderr}")
        (new / "pg_hba.conf").write_text("host all carscope 127.0.0.1/32 scram-sha-256\n")
        new.rename(self.folder / "postgres")

    def is_healthy(self, service: str) -> bool:
        if service == "postgres":
            where = ["-q", "-h", "127.0.0.1", "-p", str(self.ports[service]), "-U", "carscope"]
            return subprocess.call([postgres_program("pg_isready"), *where]) == 0
        if service not in HEALTH:
            return self.last_lines(service, 1).endswith("started!")
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with suppress(OSError), direct.open(self.url(service) + HEALTH[service], timeout=5):
            return True
        return False

    def await_health(self, service: str) -> None:
        within(START_TIMEOUT, lambda: not self.pid(service) or self.is_healthy(service))
        if not self.pid(service) or (service in PORTS and not self.is_healthy(service)):
            sys.exit(f"{service} did not start. Its log ends:\n{self.last_lines(service, 12)}")

    def last_lines(self, service: str, count: int) -> str:
        lines = (self.folder / f"{service}.log").read_text(errors="replace").splitlines()
        return "\n".join(lines[-count:])


def new_secrets() -> dict[str, str]:
    return {name: secrets.token_hex(20) for name in SECRETS}


def private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)


def write_private(path: Path, text: str) -> None:
    with open(path, "w", opener=private) as file:
        file.write(text)


def free_ports(count: int) -> list[int]:
    with ExitStack() as held:
        sockets = [held.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [server.getsockname()[1] for server in sockets]


def is_taken(port: int) -> bool:
    with suppress(OSError), socket.create_server(("127.0.0.1", port)):
        return False
    return True


def within(seconds: float, condition: Callable[[], bool]) -> bool:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.2)
    return True


def postgres_program(name: str) -> str:
    debian = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))
    if not (initdb := shutil.which("initdb") or (debian and debian[-1])):
        sys.exit("PostgreSQL's server is not installed. On Debian: apt-get install postgresql")
    return str(Path(initdb).resolve().with_name(name))


def unprivileged() -> dict[str, Any]:
    """PostgreSQL refuses to run as root."""
    if os.geteuid():
        return {}
    users = {user.pw_name: user for user in pwd.getpwall()}
    user = users.get("postgres") or users["nobody"]
    return {"user": user.pw_uid, "group": user.pw_gid, "extra_groups": []}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("action", choices=["up", "down", "secrets"])
    parser.add_argument("path", type=Path)
    parser.add_argument("services", nargs="*", help=f"{', '.join(SERVICES)} (default: all)")
    parser.add_argument("--allow-cpu", action="store_true", help="for the GPU worker")
    parser.add_argument("--any-ports", action="store_true", help="choose free ports, at first")
    arguments = parser.parse_intermixed_args()
    path, services = arguments.path, arguments.services or SERVICES
    if unknown := set(services) - set(SERVICES):
        parser.error(f"no service is called {min(unknown)}")
    if arguments.action == "secrets":
        if path.exists():
            sys.exit(f"{path} exists, and the servers' data may need its passwords. It is kept.")
        write_private(path, "".join(f"{name}={value}\n" for name, value in new_secrets().items()))
    elif arguments.action == "up":
        Stack(path, arguments.any_ports).up(services, arguments.allow_cpu)
        print(f"To use it: source {path / 'env'}")
    elif (path / "settings.json").exists():
        Stack(path).down(services)
    else:
        sys.exit(f"{path} holds no stack. Name the folder that 'up' was given.")


if __name__ == "__main__":
    main()

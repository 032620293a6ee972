import json
import os
import shutil
from contextlib import ExitStack
from functools import partial
from types import SimpleNamespace

import pytest

from carscope.services.local_server import shared_server
from carscope.services.prefect_server import _launch
from carscope.util.files import locked
from support import CARSCOPE, run_small, used_before

SERVERS = ExitStack()


def pytest_runtest_teardown(item, nextitem):
    """Leave the server after this folder's last test. Even when idle it takes a tenth of a core."""
    if nextitem and nextitem.path.parent != item.path.parent:
        SERVERS.close()


@pytest.fixture(scope="session")
def shared_folder(tmp_path_factory):
    """The same for all of xdist's workers."""
    folder = tmp_path_factory.getbasetemp()
    return folder.parent if "PYTEST_XDIST_WORKER" in os.environ else folder


@pytest.fixture(scope="session")
def first(shared_folder):
    """One small run from nothing, in a new process, in a home whose path needs quoting."""
    root, printed = shared_folder / "first", shared_folder / "first.json"
    home, out = root / "my home é%20", root / "out"
    with locked(shared_folder / "first.lock"):
        if not printed.exists():
            root.mkdir(exist_ok=True)
            process = run_small(home, out, command=CARSCOPE, cwd=root)
            printed.write_text(json.dumps({"stdout": process.stdout, "stderr": process.stderr}))
    process = SimpleNamespace(**json.loads(printed.read_text()))
    return SimpleNamespace(home=home, out=out, process=process, root=root)


@pytest.fixture(scope="session")
def prefect_url(shared_folder):
    """A running server, which also saves each test the start of its own."""
    folder = shared_folder / "prefect"
    with SERVERS:
        launch = partial(_launch, folder, "")
        server = SERVERS.enter_context(shared_server("Prefect", folder, launch))
        server.wait_until_ready("/api/health")
        yield f"{server.url}/api"


@pytest.fixture
def home(tmp_path):
    return used_before(tmp_path / "home")  # which is also CARSCOPE_HOME in this process


@pytest.fixture
def warm_home(first, home):
    """A home with the first run's store, and no runs in its databases."""
    shutil.copytree(first.home / "store", home / "store")
    return home

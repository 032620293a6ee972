import shutil
from types import SimpleNamespace

import pytest

from carscope.services.local_server import shared_server
from carscope.services.prefect_server import _launch
from support import run_small


@pytest.fixture(scope="session")
def first(tmp_path_factory):
    """One small run from nothing, in a home whose path needs quoting."""
    root = tmp_path_factory.mktemp("first")
    home, out = root / "my home é%20", root / "out"
    return SimpleNamespace(home=home, out=out, process=run_small(home, out, cwd=root), root=root)


@pytest.fixture(scope="session")
def prefect_url(tmp_path_factory):
    """A running server, which also saves each test the start of its own."""
    folder = tmp_path_factory.mktemp("prefect")
    with shared_server("Prefect", folder, lambda port: _launch(folder, "", port)) as server:
        server.wait_until_ready("/api/health")
        yield f"{server.url}/api"


@pytest.fixture
def warm_home(first, tmp_path):
    """A home with the first run's store, and no databases."""
    shutil.copytree(first.home / "store", tmp_path / "warm" / "store")
    return tmp_path / "warm"

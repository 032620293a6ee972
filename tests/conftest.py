import gc
import os
import subprocess
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from hypothesis import settings

from carscope.config import environment

environment.set_defaults()
os.environ["AWS_EC2_METADATA_DISABLED"] = (
    "true"  # or S3's client would look for keys on the network
)
settings.register_profile("quick", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("quick")


def pytest_configure(config):
    config.addinivalue_line("markers", "full_size: too long for CI; `make test-full-size` runs it")
    gc.set_threshold(100_000)  # by default, collections take seconds of the imports


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items):
    """Start with the longest files, so that short ones keep both workers busy to the end."""
    slow = Counter(item.path for item in items if item.get_closest_marker("slow"))
    places = {"team": 0, "flows": 1}  # each stays together, as it has servers
    items.sort(key=lambda item: (places.get(item.path.parent.name, 2), -slow[item.path], item.path))
    gc.freeze()  # the libraries' objects never die, so no collection need search them


@pytest.fixture(
    params=[False, pytest.param(True, marks=pytest.mark.full_size)], ids=["small", "full"]
)
def full_size(request):
    """Runs a test twice: on less work for CI, and as it is documented."""
    return request.param


@pytest.fixture(autouse=True)
def no_outside_services(monkeypatch, tmp_path):
    for name in ("PREFECT_API_URL", "MLFLOW_TRACKING_URI", "CARSCOPE_STORE"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("CARSCOPE_HOME", str(tmp_path / "home"))


def real_data(name):
    root = os.environ.get("CARSCOPE_TEST_DATA")
    if not root:
        pytest.skip("set CARSCOPE_TEST_DATA to a folder with the real data")
    return Path(root).absolute() / name


@pytest.fixture(scope="session")
def mnist_folder():
    return real_data("mnist")


@pytest.fixture(scope="session")
def cub_folder():
    return real_data("cub/CUB_200_2011")


@pytest.fixture(scope="session")
def data_root():
    return real_data("")


@pytest.fixture(scope="session")
def loops():
    """Real pixels with the concept "loop": 150 examples to fit and 200 to predict."""
    from sklearn.datasets import load_digits

    pixels, digits = load_digits(return_X_y=True)
    has_loop = np.isin(digits, [0, 2, 6, 8, 9]).astype(int)
    return pixels[:150] / 16, has_loop[:150], pixels[1000:1200] / 16


@pytest.fixture(scope="session")
def digit_examples():
    from dataclasses import replace

    from carscope.paper.case import find_case
    from carscope.paper.data import Split

    case = find_case("digits")
    examples, truth = case.read(case.locate(None, Path("unused")))
    splits = examples.splits.copy()
    splits[examples.rows(Split.TRAIN)[::10]] = Split.VALIDATION
    return replace(examples, splits=splits), truth


def source_at(commit, folder):
    """A PYTHONPATH under which carscope is as it was at that commit."""
    words = ["git", "archive", commit, "src", "flows", "tasks"]
    archive = subprocess.run(words, cwd=Path(__file__).parent.parent, capture_output=True)
    if archive.returncode and not os.environ.get("CI"):
        pytest.skip("needs a clone with the project's history")
    subprocess.run(["tar", "-x"], input=archive.stdout, cwd=folder, check=True)
    for name in ("flows", "tasks"):
        (folder / name).rename(folder / "src/carscope" / name)
    return str(folder / "src")


@pytest.fixture(scope="session")
def release(tmp_path_factory):
    return source_at("151249a118969963dcbe781530f8cb49d393d1c9", tmp_path_factory.mktemp("release"))


@pytest.fixture(scope="session")
def second_release(tmp_path_factory):
    return source_at("e320aab050957438df5c6ea1600855d1d98e0360", tmp_path_factory.mktemp("release"))

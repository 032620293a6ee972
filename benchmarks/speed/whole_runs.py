"""Whole commands, start-up included."""

import json
import shutil
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from contest import Contest, require
from materials import CARSCOPE, LAYERS, Materials, run

STUDIES = ("accuracy", "significance", "global", "attribution")
WITHOUT_SERVICES = """
import sys
from pathlib import Path
from carscope.paper.request import Request
from carscope.config.memory import Budget
from carscope.flows.audit import run_audit
from carscope.flows.case_plan import CasePlan
from carscope.storage.memory import MemoryStore
from carscope.tasks.runtime.caching import Run

run = Run(MemoryStore(1e9), "cpu", Budget(4))
files = run_audit(run, CasePlan(Request.checked("digits", [], {}, None, Path()))).files
assert not {"prefect", "mlflow"} & set(sys.modules)
Path(sys.argv[1]).write_bytes(run.store.content(files["metrics.json"]))
"""


def command(words: Callable[[Materials, Path], list[Any]], trained: bool = False) -> Any:
    """Each run has a new home, and leaves its metrics in ``out``."""

    def side(materials: Materials) -> Callable[[], Any]:
        if trained:
            materials.train()

        def work() -> Any:
            out = materials.folder / "out"
            shutil.rmtree(out, ignore_errors=True)
            out.mkdir()
            with tempfile.TemporaryDirectory() as home:
                if trained:
                    shutil.copytree(materials.folder / "home/store", Path(home, "store"))
                run(words(materials, out), Path(home))
            return json.loads((out / "metrics.json").read_text())

        return work

    return side


def our_mnist(materials: Materials, out: Path) -> list[Any]:
    return [*materials.paper_run(out), *(word for name in STUDIES for word in ("--study", name))]


def plain_mnist(materials: Materials) -> Callable[[], Any]:
    script, folder = Path(__file__).with_name("plain_mnist.py"), materials.folder
    ours = shutil.copytree(folder / "out", folder / "ours", dirs_exist_ok=True)
    words = [sys.executable, script, folder, ours / "tables", folder / "out/metrics.json"]
    return command(lambda *_: words)(materials)


def same_figures(ours: Any, theirs: Any) -> str:
    exact = [*(f"accuracy/car/{layer}" for layer in LAYERS), "global/r_tcar"]
    gap = max(abs(ours[name] - theirs[name]) for name in exact)
    mine, other = (side["attribution/max_r_vanilla"] for side in (ours, theirs))
    how = f"same CAR accuracies and r(TCAR); attribution's r {mine:.4f} against {other:.4f}"
    return require(gap < 1e-6 and abs(mine - other) < 1e-3, how)


def starting(words: list[str]) -> Any:
    return lambda materials: lambda: run(words, materials.folder / "home")


CONTESTS = {
    "mnist": Contest(
        "MNIST's four main studies, `paper` profile, model trained",
        command(our_mnist, trained=True),
        plain_mnist,
        same_figures,
        all_cores=True,
    ),
    "overhead": Contest(
        "A cold `carscope run`, against the same with no Prefect, MLflow or disk",
        command(lambda materials, out: [*CARSCOPE, "run", "--out", out]),
        command(lambda _, out: [sys.executable, "-Pc", WITHOUT_SERVICES, out / "metrics.json"]),
        lambda ours, theirs: require(ours == theirs, "same metrics"),
        repeats=3,
        all_cores=True,
    ),
    **{
        name: Contest(
            f"`{title}`, against starting Python",
            starting(words),
            starting([sys.executable, "-c", ""]),
            repeats=5,
        )
        for name, title, words in (
            ("help", "carscope --help", [*CARSCOPE, "--help"]),
            ("import", "import carscope", [sys.executable, "-Pc", "import carscope"]),
        )
    },
}

"""Running a flow under Prefect, unless the same run has been done before.

A whole run is remembered by a receipt, so that repeating it needs no server and no slow import.
"""

import gc
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from carscope.errors import FinishedRunError
from carscope.report.summary import raise_unless_passed, summary
from carscope.storage import output_folder
from carscope.storage.code_digest import package_digest, versions
from carscope.storage.disk import DiskStore
from carscope.storage.keys import key_of
from carscope.tracking.location import Tracking
from carscope.util import progress

if TYPE_CHECKING:
    from carscope.flows.plan import AuditPlan

# Gives the plan and its device. It is not called for a repeated run, which must import little.
PlanMaker = Callable[[], tuple["AuditPlan", str]]


def run_once(asked: Any, plan: PlanMaker, commit: str, home: Path, out: Path) -> dict[str, Any]:
    """Returns the manifest. ``asked`` is everything that the results depend on."""
    store, tracking = DiskStore.in_home(home), Tracking.configured(home)
    with store.in_use():
        receipt = key_of("receipt", asked, tracking.uri, versions(), package_digest())
        manifest = _recall(store, receipt)
        if manifest and tracking.surely_has(manifest["mlflow_run_id"]):
            output_folder.write(out, store, manifest)
            progress.display().note("Nothing to compute: this run was done before.")
        else:
            manifest = _run_flow(plan, commit, home, out.absolute())
            if "failed" not in manifest:
                store.put(receipt, {"manifest.json": manifest})
        return manifest


def conclude(manifest: dict[str, Any], out: Path) -> None:
    print("", *summary(manifest, out), sep="\n")
    print(f"\nMLflow run  {manifest['mlflow_run_id']} ('carscope ui' shows it)")
    print(f"Report      {out / 'report.html'}")
    for name in (name for name in manifest["files"] if name.startswith("model/")):
        print(f"Model       {out / name}")
    if "registered" in manifest:
        print(f"Registered  {manifest['registered']}")
    raise_unless_passed(manifest, out)


def _recall(store: DiskStore, key: str) -> dict[str, Any] | None:
    """Return the earlier run's manifest with every task cached, if all that it stored is intact."""
    if (receipt := store.get(key)) is None:
        return None
    manifest = store.read(receipt, "manifest.json")
    stored: set[str] = set()
    for task in manifest["tasks"]:
        if (output := store.get(task["key"])) is None:
            return None
        stored.update(output.files.values())
    # On other hardware, a task recomputed since then may have given other files.
    if not stored.issuperset(manifest["files"].values()):
        return None
    tasks = [task | {"status": "cached", "seconds": 0.0} for task in manifest["tasks"]]
    return manifest | {"tasks": tasks}


def _run_flow(plan: PlanMaker, commit: str, home: Path, out: Path) -> dict[str, Any]:
    from carscope.services.prefect_server import prefect_server

    started = time.perf_counter()
    progress.display().start("start up")
    with prefect_server(home) as prefect:
        # The libraries create millions of objects that never die. Searching them for cycles would
        # cost seconds, during the imports and again at exit.
        gc.disable()
        from carscope.flows.local import run_locally
        from carscope.tracking.database import ensure_database

        # Made while Prefect starts. Recording the run reports any fault.
        with suppress(Exception):
            ensure_database(Tracking.configured(home))
        gc.freeze()
        gc.enable()
        prefect.wait()
        progress.display().finish("start up", "done", time.perf_counter() - started)
        try:
            manifest = run_locally(*plan(), commit, home, out)
        except FinishedRunError as error:  # it is raised again after the summary
            manifest = dict(error.manifest)
        prefect.drain(task_runs=len(manifest["tasks"]) + 1)
    return manifest

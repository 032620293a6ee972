"""``carscope run``."""

import gc
import time
from argparse import Namespace
from pathlib import Path
from typing import Any

from carscope import progress
from carscope.cli import overrides
from carscope.cli.summary import print_summary
from carscope.cli.terminal import terminal
from carscope.home import home
from carscope.request import Request
from carscope.services import environment
from carscope.storage import output_folder, receipts
from carscope.storage.store import Ref, Store
from carscope.tracking.location import Tracking


def main(arguments: Namespace) -> None:
    environment.set_defaults()
    chosen = overrides.from_file(arguments.params) if arguments.params else {}
    if arguments.profile is not None:
        chosen["profile"] = arguments.profile
    chosen |= overrides.from_assignments(arguments.set)
    folder = home()
    store, tracking = Store.in_home(folder), Tracking.configured(folder)
    with terminal() as display, progress.shown_on(display), store.in_use():
        request = Request.checked(arguments.case, arguments.study, chosen, arguments.data, folder)
        out = arguments.out or Path("out", request.case)
        output_folder.check_usable(out)
        receipt = receipts.receipt_key(request, tracking.uri)
        manifest = receipts.recall(store, receipt)
        if manifest and tracking.surely_has(manifest["mlflow_run_id"]):
            output_folder.write(out, store, manifest)
            display.note("Nothing to compute: this run was done before.")
        else:
            manifest = _run_flow(request, folder, out.absolute())
            receipts.remember(store, receipt, manifest)
        metrics = store.read(Ref(manifest["files"]), "metrics.json")
    print_summary(manifest, metrics, out)


def _run_flow(request: Request, folder: Path, out: Path) -> dict[str, Any]:
    from carscope.services.prefect_server import prefect_server

    started = time.perf_counter()
    progress.display().start("start up")
    with prefect_server(folder) as prefect:
        # The libraries create millions of objects that never die. Searching them for cycles would
        # cost seconds, during the imports and again at exit.
        gc.disable()
        from carscope.flows.case import run_case

        gc.freeze()
        gc.enable()
        prefect.wait()
        progress.display().finish("start up", "done", time.perf_counter() - started)
        manifest: dict[str, Any] = run_case(request, folder, out)
        prefect.drain(task_runs=len(manifest["tasks"]) + 1)
    return manifest

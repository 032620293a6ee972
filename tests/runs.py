"""Running a case in this process, with no server."""

import pandas as pd

from carscope.api.calls import finished
from carscope.config.memory import Budget
from carscope.flows.audit import run_audit
from carscope.flows.case_plan import CasePlan
from carscope.paper.request import Request
from carscope.results.result import Result
from carscope.storage.disk import DiskStore
from carscope.storage.memory import MemoryStore
from carscope.storage.output_folder import new_manifest
from carscope.tasks.prepare import prepare
from carscope.tasks.runtime.caching import Run
from carscope.tasks.stored.examples import load_examples


def run_here(home, case, studies, data=None, settings=None):
    request = Request.checked(case, studies, settings or {}, data, home)
    run = Run(DiskStore(home / "store"), "cpu", Budget(request.params.memory_gb))
    outputs = run_audit(run, CasePlan(request))
    files = outputs.files | outputs.report(run)
    return Result(
        new_manifest(outputs.description, "cpu", outputs.notes, run.tasks, files), run.store
    )


def page_of(result):
    return result._read("report.html").decode()


def prepared(home, case, data=None, settings=None):
    """The examples as the model gets them, and the concepts."""
    from carscope.util.discovery import Code

    request = Request.checked(case, [], settings or {}, data, home)
    run = Run(DiskStore(home / "store"), "cpu", Budget(4))
    code, options = Code(f"carscope.paper.cases.{case}:CASE"), request.case_settings()
    files = prepare(run, "prepare", code, request.sources, options, 0.1, 0)
    return load_examples(run.store, files), pd.DataFrame(run.store.read(files, "truth.parquet"))


def run_plan(plan, device):
    """A spec's audit, with its store in memory."""
    run = Run(MemoryStore(1e9), device, Budget(plan.params.memory_gb))
    return finished(Result, run, run_audit(run, plan))

"""Running a case in this process, with no server."""

import pandas as pd

from carscope.flows.built_in import audit_case
from carscope.memory import Budget
from carscope.request import Request
from carscope.results import Result
from carscope.storage.output_folder import new_manifest
from carscope.storage.store import Store
from carscope.tasks.cached import Run
from carscope.tasks.example_files import load_examples
from carscope.tasks.prepare import prepare


def run_here(home, case, studies, data=None, settings=None):
    request = Request.checked(case, studies, settings or {}, data, home)
    run = Run(Store(home / "store"), "cpu", Budget(request.params.memory_gb))
    about, notes, files = audit_case(run, request)
    return Result(new_manifest(about, "cpu", notes, run.tasks, files), run.store)


def page_of(result):
    return result._read("report.html").decode()


def prepared(home, case, data=None, settings=None):
    """The examples as the model gets them, and the concepts."""
    from carscope.discovery import Code

    request = Request.checked(case, [], settings or {}, data, home)
    run = Run(Store(home / "store"), "cpu", Budget(4))
    code, own = Code(f"carscope.cases.{case}:CASE"), request.case_settings()
    files = prepare(run, "prepare", code, request.sources, own, 0.1, 0)
    return load_examples(run.store, files), pd.DataFrame(run.store.read(files, "truth.parquet"))

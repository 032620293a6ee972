"""Run a built-in case under Prefect, and record it in MLflow."""

from pathlib import Path
from typing import Any

from prefect import flow

from carscope.devices import choose_device
from carscope.flows.built_in import audit_case
from carscope.memory import Budget
from carscope.provenance import commit_of
from carscope.request import Request
from carscope.tasks.orchestrated import PrefectRun
from carscope.tasks.publish import published


@flow(
    name="carscope-run",
    flow_run_name="{request.case}-{request.params.profile}-seed{request.params.seed}",
    validate_parameters=False,
    persist_result=False,
)
def run_case(request: Request, home: Path, out: Path) -> dict[str, Any]:
    """Returns the manifest of the output folder."""
    params = request.params
    run = PrefectRun.in_home(home, choose_device(params.device), Budget(params.memory_gb))
    return published(run, *audit_case(run, request), commit_of(Path()), home, out)

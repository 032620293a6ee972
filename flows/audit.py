"""Run a spec's audit under Prefect, and record it in MLflow."""

from pathlib import Path
from typing import Any

from prefect import flow

from carscope.flows.own_model import Order, audit_own_model
from carscope.memory import Budget
from carscope.storage.store import Ref
from carscope.summary import raise_if_breached
from carscope.tasks.cached import Run
from carscope.tasks.orchestrated import PrefectRun
from carscope.tasks.publish import published


@flow(
    name="carscope-audit",
    flow_run_name="{order.about[case]}-seed{order.audit.params.seed}",
    validate_parameters=False,
    persist_result=False,
)
def run_audit(order: Order, device: str, commit: str, home: Path, out: Path) -> dict[str, Any]:
    """Returns the manifest of the output folder."""
    run = PrefectRun.in_home(home, device, Budget(order.audit.params.memory_gb))
    manifest = published(run, *audit_order(run, order), commit, home, out)
    raise_if_breached(manifest, out)
    return manifest


def audit_order(run: Run, order: Order) -> tuple[dict[str, Any], list[str], Ref]:
    """The manifest's description of the run, its notes, and the output folder's files."""
    analysis = audit_own_model(run, order)
    files = analysis.files | analysis.report(run, order.introduction())
    return order.for_manifest() | {"source": order.source}, analysis.notes(run), files

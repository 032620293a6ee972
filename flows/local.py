"""Running an audit under Prefect on this machine, and recording it in MLflow."""

from pathlib import Path
from typing import Any

from prefect import flow

from carscope.config.memory import Budget
from carscope.flows.audit import run_audit
from carscope.flows.case_plan import CasePlan
from carscope.flows.plan import AuditPlan
from carscope.report.summary import raise_unless_passed
from carscope.tasks.publish import published
from carscope.tasks.runtime.prefect_run import PrefectRun


def run_locally(plan: AuditPlan, device: str, commit: str, home: Path, out: Path) -> dict[str, Any]:
    """Returns the manifest of the output folder."""
    name = "carscope-run" if isinstance(plan, CasePlan) else "carscope-audit"

    @flow(name=name, flow_run_name=plan.run_name, persist_result=False)
    def audit(parameters: dict[str, Any]) -> dict[str, Any]:  # which Prefect's UI then shows
        run = PrefectRun.in_home(home, device, Budget(plan.params.memory_gb))
        manifest = run_and_publish(run, plan, commit, home, out)
        raise_unless_passed(manifest, out)
        return manifest

    return audit(plan.params.flat())


def run_and_publish(
    run: PrefectRun, plan: AuditPlan, commit: str, home: Path, out: Path
) -> dict[str, Any]:
    outputs = run_audit(run, plan)
    files = outputs.files | outputs.report(run)
    return published(run, outputs.description, outputs.notes, files, commit, home, out)

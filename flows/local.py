"""Running an audit, scan or repair under Prefect on this machine, and recording it in MLflow."""

from pathlib import Path
from typing import Any

from prefect import flow

from carscope.config.memory import Budget
from carscope.flows.audit import run_audit
from carscope.flows.model_plan import ModelPlan
from carscope.flows.plan import AuditPlan
from carscope.flows.repair import RepairPlan, run_repair
from carscope.flows.scan import ScanPlan, run_scan
from carscope.models.layers.tap import Network
from carscope.models.layers.trial_passes import trial_batch
from carscope.models.predictor import Predictor
from carscope.report.summary import breaches, raise_unless_passed
from carscope.storage import output_folder
from carscope.tasks.publish import published
from carscope.tasks.runtime.prefect_run import PrefectRun, literal
from carscope.tasks.stored.repairs import ESTIMATOR, WEIGHTS
from carscope.tracking.packaging import package_estimator, package_network
from carscope.tracking.registry import register

PACKAGED = 4  # examples, on which a model is traced and compared


def run_locally(plan: AuditPlan, device: str, commit: str, home: Path, out: Path) -> dict[str, Any]:
    """Returns the manifest of the output folder."""
    name = f"carscope-{plan.action if isinstance(plan, ModelPlan) else 'run'}"

    @flow(name=name, flow_run_name=literal(plan.run_name), persist_result=False)
    def audit(parameters: dict[str, Any]) -> dict[str, Any]:  # which Prefect's UI then shows
        run = PrefectRun.in_home(home, device, Budget(plan.params.memory_gb))
        manifest = run_and_publish(run, plan, commit, home, out)
        raise_unless_passed(manifest, out)
        return manifest

    return audit(plan.params.flat())


def run_and_publish(
    run: PrefectRun, plan: AuditPlan, commit: str, home: Path, out: Path
) -> dict[str, Any]:
    delivery = None
    if isinstance(plan, RepairPlan):
        outputs, delivery = run_repair(run, plan)
    else:
        outputs = run_scan(run, plan) if isinstance(plan, ScanPlan) else run_audit(run, plan)
    files = outputs.files | outputs.report(run)
    manifest = published(run, outputs.description, outputs.notes, files, commit, home, out)
    if isinstance(plan, RepairPlan) and plan.register and delivery and not breaches(manifest, out):
        notes: list[str] = []
        manifest["registered"] = register(
            plan.register,
            manifest["mlflow_run_id"],
            lambda folder: notes.extend(_package(plan, delivery.network, out, folder)),
        )
        manifest["notes"] = [*manifest["notes"], *notes]
        output_folder.write(out, run.store, manifest)
    return manifest


def _package(plan: RepairPlan, repaired: Network, out: Path, folder: Path) -> list[str]:
    batch, module = trial_batch(plan.audit.dataset.inputs, PACKAGED), repaired.module
    if isinstance(module, Predictor) and batch.given:
        examples = module.prepared(batch.given.examples)
        package_estimator(module.model, examples, out / ESTIMATOR, folder)
        return []
    return package_network(module, batch.placed(module), out / WEIGHTS, folder)

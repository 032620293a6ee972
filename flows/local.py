"""Running an audit, scan or repair under Prefect on this machine, and recording it in MLflow."""

from pathlib import Path
from typing import Any

from prefect import flow

from carscope.config.memory import Budget
from carscope.flows.model_plan import ModelPlan
from carscope.flows.plan import AuditPlan, FlowOutputs
from carscope.models.layers.tap import Network
from carscope.models.predictor import Predictor
from carscope.report.summary import breaches, raise_unless_passed
from carscope.storage import output_folder
from carscope.storage.keys import InProcess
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
    outputs = plan.carry_out(run)
    files = outputs.files | outputs.report(run)
    manifest = published(run, outputs.description, outputs.notes, files, commit, home, out)
    if "register_as" in manifest and not breaches(manifest, out):
        notes: list[str] = []
        manifest["registered"] = register(
            manifest["register_as"],
            manifest["mlflow_run_id"],
            lambda folder: notes.extend(_package(outputs, out, folder)),
        )
        manifest["notes"] = [*manifest["notes"], *notes]
        output_folder.write(out, run.store, manifest)
    return manifest


def _package(outputs: FlowOutputs, out: Path, folder: Path) -> list[str]:
    """Lay the repaired model out for MLflow's registry, and return any notes on that."""
    model, dataset = outputs.repaired, outputs.prepared.inputs.dataset
    assert isinstance(dataset, InProcess)
    inputs = dataset.value.inputs.take(dataset.value.inputs.trial_rows(PACKAGED))
    if isinstance(model, Predictor):
        package_estimator(
            model.original, model.prepared(inputs.selected()), out / ESTIMATOR, folder
        )
        return []
    assert isinstance(model, Network)
    batch = inputs.batch(range(PACKAGED)).placed(model.module)
    return package_network(model.module, batch, out / WEIGHTS, folder)

"""Logging a finished run to MLflow, once."""

import json
import tempfile
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from mlflow import MlflowClient
from mlflow.entities import Dataset, DatasetInput, Metric, Param
from mlflow.exceptions import MlflowException

from carscope.config.params import as_text
from carscope.config.privacy import is_per_example
from carscope.errors import CarscopeError
from carscope.storage import output_folder
from carscope.storage.keys import key_of
from carscope.storage.store import Ref, Store
from carscope.storage.table_format import from_csv
from carscope.tracking.calls import call_mlflow
from carscope.tracking.curves import CURVES
from carscope.tracking.database import ensure_database
from carscope.tracking.location import Tracking
from carscope.tracking.registry import VERSION
from carscope.util.files import locked

FORMAT_VERSION = 1
LONGEST_NAME = 250
RESULT_TAG = "carscope.result"
# Without this, the UI opens the experiment in its view for language models.
TRAINING_VIEW = {"mlflow.experimentKind": "custom_model_development"}


def record(tracking: Tracking, store: Store, manifest: Mapping[str, Any], started: float) -> str:
    """Log the run unless MLflow has one with these results, and return its id.

    ``started`` is when the work began, in seconds since the epoch.
    """
    # Another version with the same weights is still another model to whoever compares them.
    version = _model_version(manifest)
    result = key_of(manifest["case"], manifest["parameters"], manifest["files"], *version)

    def once() -> str:
        with locked(tracking.folder / ".carscope-record.lock"):
            ensure_database(tracking)
            client = MlflowClient(tracking.uri)
            experiment = _experiment(client, tracking, manifest)
            if earlier := _only_run(client, experiment, result):
                return earlier
            logged = _log(client, experiment, result, store, manifest, started)
            return _only_run(client, experiment, result) or logged

    return call_mlflow(
        once,
        lambda reason: CarscopeError(
            f"Cannot record the run in MLflow at {tracking.uri}: {reason}. The output folder is "
            "complete. Check MLFLOW_TRACKING_URI and its server or file, then repeat the command: "
            "nothing will be recomputed."
        ),
    )


def _only_run(client: MlflowClient, experiment: str, result: str) -> str | None:
    """Return the first finished run. Delete the others, which were cut short or simultaneous."""
    runs = client.search_runs([experiment], f"tags.`{RESULT_TAG}` = '{result}'")
    finished = [(r.info.end_time, r.info.run_id) for r in runs if r.info.status == "FINISHED"]
    kept = min(finished)[1] if finished else None
    for run in runs:
        if run.info.run_id != kept:
            client.delete_run(run.info.run_id)
    return kept


def _model_version(manifest: Mapping[str, Any]) -> tuple[str, ...]:
    match = VERSION.fullmatch(manifest["source"]["model"])
    return (match[1], f"v{match[2]}") if match else ()


def _experiment(client: MlflowClient, tracking: Tracking, manifest: Mapping[str, Any]) -> str:
    name = escaped = f"carscope-{manifest['case']}"  # as earlier releases named it
    if (experiment := client.get_experiment_by_name(escaped)) is None and "name" in manifest:
        name = f"carscope-{manifest['action']}-{manifest['name']}"
        name = name if name.isprintable() and len(name) <= LONGEST_NAME else escaped
        experiment = client.get_experiment_by_name(name)
    if experiment is None:
        # Without a server or an absolute location, artifacts would land in the working folder.
        is_database = tracking.uri.startswith(("sqlite", "postgresql", "mysql", "mssql"))
        location = (tracking.folder / "artifacts" / escaped).as_uri() if is_database else None
        try:
            return client.create_experiment(name, artifact_location=location, tags=TRAINING_VIEW)
        except MlflowException:  # another machine may have made it just now
            if (experiment := client.get_experiment_by_name(name)) is None:
                raise
    if experiment.lifecycle_stage != "active":
        raise CarscopeError(
            f"MLflow's experiment {name!r} was deleted, and keeps its name. The output folder is "
            f"complete. Restore it ('mlflow experiments restore -x {experiment.experiment_id}') or "
            "remove it for good ('mlflow gc'), then repeat the command."
        )
    return experiment.experiment_id


def _log(
    client: MlflowClient,
    experiment: str,
    result: str,
    store: Store,
    manifest: Mapping[str, Any],
    started: float,
) -> str:
    case, digests = manifest["case"], manifest["digests"]
    parameters = {"case": case, "studies": manifest["studies"], **manifest["parameters"]}
    tags = {
        RESULT_TAG: result,
        "carscope.format_version": str(FORMAT_VERSION),
        "carscope.version": manifest["versions"]["carscope"],
        "carscope.device": manifest["device"],
        "mlflow.source.name": " ".join(manifest["command"][:3]),
        **{f"carscope.digest.{name}": digest for name, digest in digests.items()},
    }
    marks = manifest.get("marks", [])
    tags |= {f"carscope.{mark}": "true" for mark in marks}
    source = manifest["source"]
    tags |= {"carscope.model": source["model"], "carscope.data": source["data"]}
    if commit := source["commit"]:
        tags["mlflow.source.git.commit"] = commit.removesuffix("-dirty")
        tags["mlflow.source.git.dirty"] = str(commit.endswith("-dirty")).lower()
    # What tells an experiment's runs apart comes first, as lists cut a long name.
    particular = [*_model_version(manifest)[1:], f"seed{parameters['seed']}", result[:6], *marks]
    name = " ".join([*particular, parameters["profile"], manifest.get("name", case)[:60]])
    run_id: str = client.create_run(experiment, int(started * 1000), tags, name).info.run_id
    client.log_batch(
        run_id,
        metrics=_metrics(store, Ref(manifest["files"])),
        params=[Param(key, as_text(value)) for key, value in parameters.items()],
        synchronous=True,
    )
    # MLflow allows a data set's digest 36 characters.
    origin = json.dumps({"tags": {"case": case}})
    dataset = Dataset(manifest.get("name", case)[:60], digests["examples"][:32], "code", origin)
    client.log_inputs(run_id, [DatasetInput(dataset)])
    with tempfile.TemporaryDirectory() as folder:
        output_folder.write(Path(folder), store, {**_shareable(manifest), "mlflow_run_id": run_id})
        client.log_artifacts(run_id, folder)
    client.set_terminated(run_id)
    return run_id


def _shareable(manifest: Mapping[str, Any]) -> Mapping[str, Any]:
    if manifest["parameters"]["show_examples"]:
        return manifest
    withheld = list(filter(is_per_example, manifest["files"]))
    files = {name: digest for name, digest in manifest["files"].items() if name not in withheld}
    return {**manifest, "files": files, "withheld": withheld}


def _metrics(store: Store, files: Ref) -> list[Metric]:
    now = int(time.time() * 1000)
    curves = []
    if "tables/training.csv" in files.files:
        history = from_csv(store.read(files, "tables/training.csv"))
        curves = [
            Metric(name, float(value), now, int(epoch))
            for column, name in CURVES.items()
            for epoch, value in zip(history["epoch"], history[column], strict=True)
        ]
    final = store.read(files, "metrics.json")
    return curves + [
        Metric(n, value, now, 0) for n, value in final.items() if n not in CURVES.values()
    ]

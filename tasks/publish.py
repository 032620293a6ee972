"""Writing a run's output folder, and recording it in MLflow."""

import re
import time
from pathlib import Path
from typing import Any

from prefect import task
from prefect.artifacts import create_markdown_artifact
from prefect.cache_policies import NO_CACHE

from carscope.report.summary import summary
from carscope.storage import output_folder
from carscope.storage.store import Ref
from carscope.tasks.runtime.prefect_run import PrefectRun
from carscope.team.asking import ask
from carscope.tracking.location import Tracking
from carscope.tracking.record import record
from carscope.util import progress


def published(
    run: PrefectRun,
    about: dict[str, Any],
    notes: list[str],
    files: Ref,
    commit: str,
    home: Path,
    out: Path,
) -> dict[str, Any]:
    about = about | {"source": about["source"] | {"commit": commit}}
    manifest = output_folder.new_manifest(about, run.device, notes, run.history(), files)
    manifest |= run.machine()
    upstream = [run.states[key] for key in files.origins]
    return publish(run, manifest, out, Tracking.configured(home), wait_for=upstream)


# Never cached: a hit would leave a deleted folder or MLflow run unwritten.
@task(cache_policy=NO_CACHE, persist_result=False, task_run_name="publish")
def publish(
    run: PrefectRun, manifest: dict[str, Any], out: Path, tracking: Tracking
) -> dict[str, Any]:
    started = time.perf_counter()
    progress.display().start("record in MLflow")
    # The folder comes first, so that the results are there even if MLflow is not.
    output_folder.write(out, run.store, manifest)
    manifest["mlflow_run_id"] = record(tracking, run.store, manifest, run.started)
    output_folder.write(out, run.store, manifest)
    _attach_summary(manifest, out)
    progress.display().finish("record in MLflow", "done", time.perf_counter() - started)
    return manifest


def _attach_summary(manifest: dict[str, Any], out: Path) -> None:
    lines = [*summary(manifest, out), "", f"MLflow run {manifest['mlflow_run_id']}"]
    # Indented as code, so that no name can be read as Markdown.
    text = "\n".join(f"    {line}" for line in lines)
    key = re.sub("[^a-z0-9]+", "-", f"carscope-{manifest['case']}".lower())
    ask(lambda: create_markdown_artifact(text, key=key, description="The run's summary"))

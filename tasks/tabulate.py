"""The task that writes the output folder's tables and metrics."""

from collections.abc import Mapping

from carscope.storage.store import Ref
from carscope.storage.table_format import to_csv
from carscope.tasks.runtime.caching import Files, Job, cached_task
from carscope.tasks.stored.files import SUMMARY, load_tables
from carscope.tracking.curves import CURVES

MODEL_FIGURES = ("accuracy", "balanced_accuracy", "rmse", "r2", "choice_mass")


@cached_task()
def tabulate(job: Job, inputs: Ref, studies: Mapping[str, Ref]) -> Files:
    tables, model = load_tables(job.store, inputs), job.store.read(inputs, SUMMARY)
    metrics = {f"model/{name}": model[name] for name in MODEL_FIGURES if name in model}
    if "training" in tables:
        metrics |= {name: float(tables["training"][c].iloc[-1]) for c, name in CURVES.items()}
    for findings in studies.values():
        metrics |= job.store.read(findings, "metrics.json")
        tables |= load_tables(job.store, findings)
    files = {f"tables/{name}.csv": to_csv(table) for name, table in tables.items() if len(table)}
    return {"metrics.json": metrics, **files}

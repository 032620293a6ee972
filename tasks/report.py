"""Findings to the report, tables, figures and metrics of an output folder."""

from collections.abc import Mapping
from typing import Any

from carscope.discovery import Code, members
from carscope.report.page import render
from carscope.report.parts import Subject
from carscope.storage.code_digest import package_digest
from carscope.storage.store import Ref
from carscope.storage.table_format import to_csv
from carscope.studies._findings import Findings
from carscope.tasks.cached import Files, Job, cached_task
from carscope.tasks.stored import HISTORY, NOTES, SUMMARY
from carscope.tracking.curves import CURVES


def drawing_code() -> list[object]:
    """The template and the sections, with all that they import. They are found at run time."""
    sections = members("carscope.report.sections").values()
    return [package_digest("carscope.report"), *(Code(f"{name}:section") for name in sections)]


@cached_task
def report(
    job: Job,
    about: Mapping[str, Any],
    inputs: Ref,
    studies: Mapping[str, Ref],
    drawing: list[object],
) -> Files:
    """``drawing`` is ``drawing_code()``, passed only to put it in the key."""
    read = job.store.read
    findings = {
        name: Findings(
            _tables(job, ref), read(ref, "metrics.json"), read(ref, "arrays.safetensors")
        )
        for name, ref in studies.items()
    }
    subject = Subject(
        **about,
        classes=read(inputs, "examples.json")["classes"],
        model=read(inputs, SUMMARY),
        history=read(inputs, HISTORY),
        notes=read(inputs, NOTES),
    )
    metrics = {"model/accuracy": subject.model["accuracy"]}
    metrics |= {name: float(subject.history[column].iloc[-1]) for column, name in CURVES.items()}
    tables = _tables(job, inputs)
    for found in findings.values():
        metrics |= found.metrics
        tables |= found.tables
    page, figures = render(subject, findings)
    return {
        "report.html": page.encode(),
        "metrics.json": metrics,
        **{f"tables/{name}.csv": to_csv(table) for name, table in tables.items() if len(table)},
        **{f"figures/{name}.png": image for name, image in figures.items()},
    }


def _tables(job: Job, ref: Ref) -> dict[str, Any]:
    names = [name for name in ref.files if name.endswith(".parquet")]
    return {name.removesuffix(".parquet"): job.store.read(ref, name) for name in names}

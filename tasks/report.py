"""The task that draws the report and its figures."""

from collections.abc import Mapping
from typing import Any

from carscope.report.page import render
from carscope.report.parts import ReportedRun
from carscope.storage.code_digest import package_digest
from carscope.storage.store import Ref
from carscope.tasks.runtime.caching import Files, Job, cached_task
from carscope.tasks.stored.files import SUMMARY, load_findings, load_tables
from carscope.util.discovery import Code, all_sections


def drawing_code() -> list[object]:
    """Digest the templates, and the sections with all that they import, for the task's key."""
    sections = all_sections().values()
    return [package_digest("carscope.report"), *(Code(f"{name}:section") for name in sections)]


@cached_task()
def report(
    job: Job,
    about: Mapping[str, Any],
    inputs: Ref,
    studies: Mapping[str, Ref],
    notes: list[str],
    drawing: list[object],
) -> Files:
    """Draw the report. ``drawing`` is ``drawing_code()``, passed only to put it in the key."""
    read = job.store.read
    findings = {name: load_findings(job.store, ref) for name, ref in studies.items()}
    subject = ReportedRun(
        **about,
        classes=read(inputs, "examples.json")["classes"],
        model=read(inputs, SUMMARY),
        tables=load_tables(job.store, inputs),
        notes=notes,
    )
    return render(subject, findings)

"""Assembling sections into one self-contained HTML file."""

import base64
import shlex
from collections.abc import Mapping
from dataclasses import replace
from importlib import import_module

from jinja2 import Environment, PackageLoader, StrictUndefined

from carscope.discovery import members
from carscope.report import model_section
from carscope.report.drawing import house_style
from carscope.report.labelling import numbered
from carscope.report.parts import Figure, Section, Subject, Table
from carscope.request import as_text
from carscope.studies._findings import Findings


def render(subject: Subject, findings: Mapping[str, Findings]) -> tuple[str, dict[str, bytes]]:
    """The page, and its pictures by name."""
    for found in findings.values():
        subject = replace(
            subject,
            tables={**subject.tables, **found.tables},
            metrics={**subject.metrics, **found.metrics},
        )
    with house_style(), numbered(subject.concepts, subject.classes):
        ran = {name: found for name, found in findings.items() if found.tables}
        sections = {name: _section(name, subject, found) for name, found in ran.items()}
        sections["model"] = model_section.section(subject)
    templates = Environment(
        loader=PackageLoader("carscope.report", "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters["base64"] = lambda content: base64.b64encode(content).decode()
    templates.filters["as_text"] = as_text
    templates.tests["figure"] = lambda block: isinstance(block, Figure)
    templates.tests["table"] = lambda block: isinstance(block, Table)
    page = templates.get_template("page.html").render(
        subject=subject, sections=sections, command=shlex.join(subject.command)
    )
    blocks = [block for section in sections.values() for block in section.blocks]
    return page, {p.name: p.png for b in blocks if isinstance(b, Figure) for p in b.pictures}


def _section(study: str, subject: Subject, findings: Findings) -> Section:
    if module := members("carscope.report.sections").get(study):
        return import_module(module).section(subject, findings)
    tables = [
        Table(f"tables/{name}.csv", list(table), table.round(3).astype(str).to_numpy().tolist())
        for name, table in findings.tables.items()
    ]
    return Section(study.capitalize(), "", tables)

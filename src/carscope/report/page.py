"""Assembling sections into one self-contained HTML file."""

import base64
import hashlib
import shlex
from collections.abc import Mapping
from dataclasses import replace
from importlib import import_module
from importlib.resources import files

import pandas as pd

from carscope.config.privacy import PER_EXAMPLE_TABLES
from carscope.report import model_section
from carscope.report.drawing import house_style
from carscope.report.first_screen import first_screen
from carscope.report.labelling import numbered
from carscope.report.next_steps import next_steps
from carscope.report.parts import Figure, Picture, ReportedRun, Section, Table
from carscope.report.templates import template
from carscope.studies.shared.findings import Findings
from carscope.util.discovery import all_sections
from carscope.util.wording import marked


def render(subject: ReportedRun, findings: Mapping[str, Findings]) -> tuple[str, dict[str, bytes]]:
    """The page, and its pictures by name."""
    if not subject.parameters.get("show_examples", True):
        subject, findings = _without_examples(subject, findings)
    for found in findings.values():
        subject = replace(
            subject,
            tables={**subject.tables, **found.tables},
            metrics={**subject.metrics, **found.metrics},
        )
    features = subject.tables.get("attribution_features", {}).get("feature", [])
    names = [*subject.layers, *features, *subject.tables.get("findings", {}).get("finding", [])]
    with house_style(marked(subject.marks)), numbered(subject.concepts, subject.classes, names):
        ran = {name: found for name, found in findings.items() if found.tables}
        sections = {name: _section(name, subject, found) for name, found in ran.items()}
        if "data_problems" in subject.tables or subject.is_case:  # a comparison has two models
            sections["model"] = model_section.section(subject)
    blocks = [block for section in sections.values() for block in section.blocks]
    script = files("carscope.report").joinpath("page.js").read_text("utf-8")
    page = template("page.html").render(
        subject=subject,
        screen=first_screen(subject),
        sections=sections,
        snippets=next_steps(subject),
        command=shlex.join(subject.command),
        marked=marked(subject.marks),
        script=script,
        script_digest=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )
    pictures = [p for block in blocks if isinstance(block, Figure) for p in block.pictures]
    cards = [verdict for section in sections.values() for verdict in section.verdicts]
    shown = [part for card in cards for part in (card.examples, card.saliency)]
    return page, {p.name: p.png for p in [*pictures, *shown] if isinstance(p, Picture)}


def _without_examples(
    subject: ReportedRun, findings: Mapping[str, Findings]
) -> tuple[ReportedRun, dict[str, Findings]]:
    """No section can then show an example, as none is given one."""

    def emptied(tables: Mapping[str, pd.DataFrame]) -> dict[str, pd.DataFrame]:
        return {n: t.head(0) if n in PER_EXAMPLE_TABLES else t for n, t in tables.items()}

    tables = emptied(subject.tables)
    if "concept_sets" in tables:  # for their sizes
        tables["concept_sets"] = subject.tables["concept_sets"].drop(
            columns=["row", "example"], errors="ignore"
        )
    kept = {n: replace(f, tables=emptied(f.tables), arrays={}) for n, f in findings.items()}
    return replace(subject, tables=tables), kept


def _section(study: str, subject: ReportedRun, findings: Findings) -> Section:
    if module := all_sections().get(study):
        return import_module(module).section(subject, findings)
    tables = [
        Table(f"tables/{name}.csv", list(table), table.round(3).astype(str).to_numpy().tolist())
        for name, table in findings.tables.items()
    ]
    return Section(study.capitalize(), "", tables)

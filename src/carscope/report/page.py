"""Assembling sections into one self-contained HTML file."""

import base64
import hashlib
import shlex
from collections.abc import Mapping
from dataclasses import replace
from importlib import import_module
from importlib.resources import files
from typing import Any

import pandas as pd
from jinja2 import Environment, PackageLoader, StrictUndefined

from carscope.config.params import as_text
from carscope.config.privacy import PER_EXAMPLE_TABLES
from carscope.report import model_section
from carscope.report.drawing import data_uri, house_style
from carscope.report.first_screen import first_screen
from carscope.report.labelling import numbered
from carscope.report.next_steps import next_steps
from carscope.report.outcomes import outcome_lines, title_of
from carscope.report.parts import Figure, Picture, ReportedRun, Section, Table
from carscope.studies.shared.findings import Findings
from carscope.util.discovery import all_sections
from carscope.util.wording import marked

# What a manifest and a ReportedRun call by the same name.
IN_MANIFEST = {
    "studies",
    "command",
    "parameters",
    "model",
    "notes",
    "marks",
    "action",
    "repairable",
}


def render(subject: ReportedRun, findings: Mapping[str, Findings]) -> dict[str, bytes]:
    """Draw report.html and the files of figures/, by their paths in the output folder."""
    tables, metrics = dict(subject.tables), dict(subject.metrics)
    for study in findings.values():
        tables |= study.tables
        metrics |= study.metrics
    if not subject.parameters.get("show_examples", True):  # no section is given an example
        tables = {name: _without_examples(name, table) for name, table in tables.items()}
        findings = {name: replace(study, arrays={}) for name, study in findings.items()}
    subject = replace(subject, tables=tables, metrics=metrics)
    features = subject.tables.get("attribution_features", {}).get("feature", [])
    names = [*subject.layers, *features, *subject.tables.get("findings", {}).get("finding", [])]
    with house_style(marked(subject.marks)), numbered(subject.concepts, subject.classes, names):
        ran = {name: study for name, study in findings.items() if study.tables}
        sections = {name: _section(name, subject, study) for name, study in ran.items()}
        if "data_problems" in subject.tables or subject.is_case:  # a comparison has two models
            sections["model"] = model_section.section(subject)
    blocks = [block for section in sections.values() for block in section.blocks]
    script = files("carscope.report").joinpath("page.js").read_text("utf-8")
    page = _filled(
        "page.html",
        subject,
        sections=sections,
        snippets=next_steps(subject),
        command=shlex.join(subject.command),
        script=script,
        script_digest=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )
    pictures = [p for block in blocks if isinstance(block, Figure) for p in block.pictures]
    cards = [verdict for section in sections.values() for verdict in section.verdicts]
    shown = [part for card in cards for part in (card.examples, card.saliency)]
    drawn = {f"figures/{p.name}.png": p.png for p in [*pictures, *shown] if isinstance(p, Picture)}
    return {"report.html": page.encode(), **drawn}


def notebook_html(manifest: Mapping[str, Any], tables: Mapping[str, pd.DataFrame]) -> str:
    """Draw a finished run's first screen for a notebook's cell."""
    about = {key: manifest[key] for key in IN_MANIFEST & manifest.keys()}
    subject = ReportedRun(title=title_of(manifest), tables=tables, **about)
    return _filled("notebook.html", subject, lines=outcome_lines(manifest, subject.rows))


def _filled(template: str, subject: ReportedRun, **values: Any) -> str:
    """Fill in a template, which escapes all that it is given."""
    environment = Environment(
        loader=PackageLoader("carscope.report", "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"data_uri": data_uri, "as_text": as_text, "css_text": _css_text}
    environment.tests["figure"] = lambda block: isinstance(block, Figure)
    environment.tests["table"] = lambda block: isinstance(block, Table)
    values |= {"screen": first_screen(subject), "marked": marked(subject.marks)}
    return environment.get_template(template).render(subject=subject, **values)


def _css_text(text: str) -> str:
    """Escape text for the inside of a CSS string."""
    return "".join(c if c.isalnum() else f"\\{ord(c):06x}" for c in str(text))


def _without_examples(name: str, table: pd.DataFrame) -> pd.DataFrame:
    if name == "concept_sets":  # its rows are still counted
        return table.drop(columns=["row", "example"], errors="ignore")
    return table.head(0) if name in PER_EXAMPLE_TABLES else table


def _section(study: str, subject: ReportedRun, findings: Findings) -> Section:
    if module := all_sections().get(study):
        return import_module(module).section(replace(subject, arrays=findings.arrays))
    texts = {name: subject.tables[name].round(3).astype(str) for name in findings.tables}
    tables = [Table(f"tables/{name}.csv", [*t], t.to_numpy().tolist()) for name, t in texts.items()]
    return Section(study.capitalize(), "", tables)

"""A result's first screen, for a notebook."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from carscope.report.first_screen import first_screen
from carscope.report.outcomes import outcome_lines
from carscope.report.parts import ReportedRun
from carscope.report.templates import template
from carscope.util.wording import marked


def as_html(manifest: Mapping[str, Any], tables: Mapping[str, pd.DataFrame]) -> str:
    subject = ReportedRun(
        case=manifest["case"],
        title=manifest.get("name", manifest["case"]),
        credit="",
        concepts={},
        classes=[],
        studies=manifest["studies"],
        command=manifest["command"],
        parameters=manifest["parameters"],
        digests={},
        versions={},
        model=manifest.get("model", {}),
        tables=tables,
        notes=manifest["notes"],
        action=manifest.get("action", "audit"),
        repairable=manifest.get("repairable", False),
    )
    return template("notebook.html").render(
        subject=subject,
        screen=first_screen(subject),
        lines=outcome_lines(manifest, subject.rows),
        marked=marked(manifest.get("marks", ())),
    )

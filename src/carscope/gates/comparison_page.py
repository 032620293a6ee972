"""Writing what differs between two runs as a page."""

from pathlib import Path

import pandas as pd

from carscope.gates.comparison import Comparison
from carscope.report.page import render
from carscope.report.parts import ReportedRun
from carscope.results.result import Result
from carscope.storage import output_folder
from carscope.storage.code_digest import versions
from carscope.storage.memory import MemoryStore
from carscope.studies.shared.findings import Findings
from carscope.usage.groups import COLUMNS, side_by_side


def write_page(
    first: Result, second: Result, found: Comparison, command: list[str], out: Path
) -> Path:
    runs, manifest = (first, second), second.manifest
    lists = {
        "inputs": found.inputs,
        "other_verdicts": found.verdicts,
        "figures": found.figures,
        "headlines": found.headlines,
    }
    tables = {name: pd.DataFrame(rows) for name, rows in lists.items()} | {
        "verdicts_before": first.verdicts,
        "verdicts": second.verdicts,
        "groups": side_by_side(
            *(run.tables.get("group_accuracy", pd.DataFrame(columns=COLUMNS)) for run in runs)
        ),
    }
    titles = [run.manifest.get("name", run.manifest["case"]) for run in runs]
    shared = [name for name in second.verdicts["concept"] if name in {*first.verdicts["concept"]}]
    subject = ReportedRun(
        case=manifest["case"],
        title=" and ".join(dict.fromkeys(titles)),
        credit="",
        concepts=dict.fromkeys(shared, ""),
        classes=[*dict.fromkeys(tables["groups"]["label"])],
        studies=["verdicts"],
        command=command,
        parameters=manifest["parameters"],
        digests={},
        versions=versions(),
        model={"task": manifest.get("model", {}).get("task", "classification")},
        tables={},
        notes=[],
        marks=[*dict.fromkeys(mark for run in runs for mark in run.manifest.get("marks", ()))],
        action="comparison",
    )
    page, figures = render(subject, {"comparison": Findings(tables, {})})
    store = MemoryStore(float("inf"))
    files = store.put(
        "", {"report.html": page.encode()} | {f"figures/{n}.png": png for n, png in figures.items()}
    )
    output_folder.write(
        out, store, {"action": "comparison", "command": command, "files": dict(files.files)}
    )
    return out / "report.html"

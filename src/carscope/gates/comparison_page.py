"""Writing what differs between two runs as a page."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from carscope.effects.groups import COLUMNS, side_by_side
from carscope.gates.changes import changes
from carscope.gates.comparison import Comparison
from carscope.report.page import render
from carscope.report.parts import ReportedRun
from carscope.results.result import Result
from carscope.storage import output_folder
from carscope.storage.code_digest import versions
from carscope.storage.memory import MemoryStore
from carscope.studies.shared.findings import Findings
from carscope.util.wording import counted


def write_page(
    first: Result, second: Result, found: Comparison, places: Sequence[str], out: Path
) -> Path:
    """``places`` are the runs' folders or MLflow ids, as the user gave them."""
    command = ["carscope", "compare", *places, "--out", str(out)]
    runs, manifest = (first, second), second.manifest
    lists = {
        "inputs": found.inputs,
        "other_verdicts": found.verdicts,
        "figures": found.figures,
        "headlines": found.headlines,
    }
    tables = {
        name: pd.DataFrame(rows, columns=["input", "A", "B"]) for name, rows in lists.items()
    } | {
        "runs": pd.DataFrame([*map(_described, runs, places)]).fillna("").T.reset_index(),
        "changes": changes(first, second),
        "effects_before": first.tables.get("effects", pd.DataFrame()),
        "effects": second.tables.get("effects", pd.DataFrame()),
        "verdicts_before": first.verdicts,
        "verdicts": second.verdicts,
        "groups": side_by_side(
            *(run.tables.get("group_accuracy", pd.DataFrame(columns=COLUMNS)) for run in runs)
        ),
    }
    titles = [run.manifest.get("name", run.manifest["case"]) for run in runs]
    subject = ReportedRun(
        case=manifest["case"],
        title=" and ".join(dict.fromkeys(titles)),
        credit="",
        concepts={},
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


def _described(run: Result, place: str) -> dict[str, str]:
    manifest, action = run.manifest, run.manifest.get("action", "audit")
    accuracy = run.metrics.get("repair/accuracy/after", run.metrics.get("model/accuracy"))
    counts = counted(len(run.verdicts), "verdict")
    if action == "scan":
        counts = counted(len(run.tables.get("findings", ())), "finding")
    return {
        "Run": f"{action.capitalize()} of {manifest.get('name', manifest['case'])}"
        + ", which stands for the repaired model" * (action == "repair"),
        "Read from": place,
        "MLflow run": manifest["mlflow_run_id"] or "none",
        "Finished": manifest.get("finished", "not recorded")
        .replace("T", " ")
        .replace("+00:00", " UTC"),
        "Has": counts,
        "Accuracy": "" if accuracy is None else f"{accuracy:.1%}",
    }

"""Writing what differs between two runs as a page."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from carscope.effects.groups import COLUMNS, side_by_side
from carscope.gates.comparison import Comparison, about_model, changes
from carscope.report.outcomes import title_of
from carscope.report.page import render
from carscope.report.parts import ReportedRun
from carscope.results.result import Result
from carscope.storage import output_folder
from carscope.storage.code_digest import versions
from carscope.storage.memory import MemoryStore
from carscope.studies.shared.findings import Findings
from carscope.util.wording import counted


def write_page(
    first: Result, second: Result, comparison: Comparison, places: Sequence[str], out: Path
) -> Path:
    """Write the page to ``out``. ``places`` are the runs' folders or MLflow ids, as given."""
    command = ["carscope", "compare", *places, "--out", str(out)]
    runs, manifest = (first, second), second.manifest
    lists = {
        "inputs": comparison.inputs,
        "other_verdicts": comparison.verdicts,
        "figures": comparison.figures,
        "headlines": comparison.headlines,
    }
    tables = {name: pd.DataFrame(rows, columns=["input", "A", "B"]) for name, rows in lists.items()}
    tables |= {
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
    subject = ReportedRun(
        title=" and ".join(dict.fromkeys(title_of(run.manifest) for run in runs)),
        classes=[*dict.fromkeys(tables["groups"]["label"])],
        studies=["verdicts"],
        command=command,
        parameters=manifest["parameters"],
        versions=versions(),
        model=manifest.get("model", {}),
        marks=[*dict.fromkeys(mark for run in runs for mark in run.manifest.get("marks", ()))],
        action="comparison",
    )
    store = MemoryStore(float("inf"))
    files = store.put("", render(subject, {"comparison": Findings(tables, {})})).files
    written = {"action": "comparison", "command": command, "files": dict(files)}
    output_folder.write(out, store, written)
    return out / "report.html"


def _described(run: Result, place: str) -> dict[str, str]:
    manifest, action = run.manifest, run.manifest.get("action", "audit")
    accuracy = about_model(run)[1].get("model/accuracy")
    finished = manifest.get("finished", "not recorded")
    counts = counted(len(run.verdicts), "verdict")
    if action == "scan":
        counts = counted(len(run.tables.get("findings", ())), "finding")
    return {
        "Run": f"{action.capitalize()} of {title_of(manifest)}"
        + ", which stands for the repaired model" * (action == "repair"),
        "Read from": place,
        "MLflow run": manifest["mlflow_run_id"] or "none",
        "Finished": finished.replace("T", " ").replace("+00:00", " UTC"),
        "Has": counts,
        "Accuracy": "" if accuracy is None else f"{accuracy:.1%}",
    }

"""The short table that ends a run."""

import csv
import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from carscope.errors import FinishedRunError, GateError
from carscope.report import outcomes
from carscope.util.names import escape
from carscope.util.wording import marked, printable

MOST_BREACHES = 5  # in one message
PROBES = {"car": "CAR", "cav": "CAV", "mean": "mean difference"}


def summary(manifest: Mapping[str, Any], out: Path) -> list[str]:
    """Sum up the run in the folder ``out``, in lines that are safe to print."""
    return list(map(printable, _lines(manifest, out)))


def breaches(manifest: Mapping[str, Any], out: Path) -> list[str]:
    rows = outcomes.breached(lambda table: rows_of(table, manifest, out))
    return [printable(outcomes.breach_phrase(row)) for row in rows]


def raise_unless_passed(manifest: Mapping[str, Any], out: Path) -> None:
    if phrases := breaches(manifest, out):
        more = f" And {len(phrases) - MOST_BREACHES} more." * (len(phrases) > MOST_BREACHES)
        start = "Gate breached"
        if manifest.get("action") == "repair":
            start = outcomes.repair_outcome(lambda table: rows_of(table, manifest, out)).rstrip(".")
        raise GateError(f"{start}: {'; '.join(phrases[:MOST_BREACHES])}.{more}", manifest)
    for study, reason in manifest.get("failed", {}).items():
        raise FinishedRunError(
            f"The {study} study failed, and the rest were written. {reason}", manifest
        )


def rows_of(table: str, manifest: Mapping[str, Any], out: Path) -> list[dict[str, str]]:
    """Read a table as text, without pandas, which would slow a repeated run."""
    if f"tables/{table}.csv" not in manifest["files"]:
        return []
    with (out / f"tables/{table}.csv").open(encoding="utf-8-sig", newline="") as file:
        return [{k: v.removeprefix("'") for k, v in row.items()} for row in csv.DictReader(file)]


def _lines(manifest: Mapping[str, Any], out: Path) -> Iterator[str]:
    metrics = json.loads((out / "metrics.json").read_bytes())
    parameters = manifest["parameters"]
    layers = parameters["layers"]
    title = outcomes.title_of(manifest)
    if marks := marked(manifest.get("marks", ())):
        title += f" on {marks}"
    yield from (f"{title}, {parameters['profile']} profile, seed {parameters['seed']}", "")
    if outcome := outcomes.outcome_lines(manifest, lambda table: rows_of(table, manifest, out)):
        yield from (*outcome, "")
    if manifest.get("action") == "repair":
        yield from (f"Note: {note}" for note in manifest["notes"])
        return
    if "tables/accuracy.csv" in manifest["files"]:
        widths = [max(len(layer), 5) + 2 for layer in layers]
        yield f"{'Held-out concept accuracy':<30}" + "".join(map(str.rjust, layers, widths))
        for kind, title in PROBES.items():
            cells = [f"{metrics[f'accuracy/{kind}/{escape(layer)}']:.3f}" for layer in layers]
            yield f"  {title:<28}" + "".join(map(str.rjust, cells, widths))
        yield ""
    figures = {
        "model/accuracy": "Model's accuracy" if "model" in manifest else "Model's test accuracy",
        "model/r2": "Model's R squared",
        **{
            f"global/r_{s.lower()}": f"r({s}, truth) at {n}"
            for s in ("TCAR", "TCAV")
            for n in layers[-1:]
        },
        **{f"significance/{k}/share_significant": f"Pass rate, {v}" for k, v in PROBES.items()},
        "attribution/max_r_vanilla": "Pooled |r| with vanilla, max",
        **{
            n: f"Accuracy for grade {n.rpartition('/')[2]}"
            for n in metrics
            if n.startswith("grading/")
        },
        "adversarial/r_tcar/100": "r(TCAR, truth), all attacked",
        "adversarial/model_accuracy/100": "Model's accuracy, attacked",
        "background/r_tcar": "r(TCAR, truth), new scenes",
    }
    for name, title in figures.items():
        if name in metrics:
            yield f"{title:<29} {metrics[name]:>7.4f}"
    yield from (f"Note: {note}" for note in manifest["notes"])
    if "gates/breached" in metrics:
        yield ""
        yield from [f"Breached: {line}." for line in breaches(manifest, out)] or ["Gates passed."]

"""The short table that ends a run."""

import csv
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from carscope.names import escape
from carscope.wording import marked, verdict_line

PROBES = {"car": "CAR", "cav": "CAV", "mean": "mean difference"}


def print_summary(manifest: Mapping[str, Any], metrics: Mapping[str, float], out: Path) -> None:
    parameters = manifest["parameters"]
    layers = parameters["layers"]
    title = _printable(manifest.get("name", manifest["case"]))
    if marks := marked(manifest.get("marks", ())):
        title += f" on {marks}"
    print(f"\n{title}, {parameters['profile']} profile, seed {parameters['seed']}\n")
    if "tables/verdicts.csv" in manifest["files"]:
        with (out / "tables/verdicts.csv").open(encoding="utf-8-sig", newline="") as file:
            for row in csv.DictReader(file):
                print(_printable(verdict_line({k: v.removeprefix("'") for k, v in row.items()})))
        print()
    if "accuracy" in manifest["studies"]:
        widths = [max(len(layer), 5) + 2 for layer in layers]
        print(f"{'Held-out concept accuracy':<30}", *map(str.rjust, layers, widths), sep="")
        for kind, title in PROBES.items():
            cells = [f"{metrics[f'accuracy/{kind}/{escape(layer)}']:.3f}" for layer in layers]
            print(f"  {title:<28}", *map(str.rjust, cells, widths), sep="")
        print()
    figures = {
        "model/accuracy": "Model's accuracy" if "model" in manifest else "Model's test accuracy",
        "model/r2": "Model's R squared",
        "global/r_tcar": f"r(TCAR, truth) at {layers[-1]}",
        "global/r_tcav": f"r(TCAV, truth) at {layers[-1]}",
        **{f"significance/{k}/share_significant": f"Significant, {v}" for k, v in PROBES.items()},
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
            print(f"{title:<29} {metrics[name]:>7{'.0%' if 'share' in name else '.4f'}}")
    for note in manifest["notes"]:
        print(f"Note: {_printable(note)}")
    print(f"\nMLflow run  {manifest['mlflow_run_id']} ('carscope ui' shows it)")
    print(f"Report      {out / 'report.html'}")


def _printable(text: str) -> str:
    """A name must not move the cursor, or fail on a terminal that lacks its letters."""
    plain = "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)
    return plain.encode(sys.stdout.encoding or "utf-8", "backslashreplace").decode(
        sys.stdout.encoding or "utf-8"
    )

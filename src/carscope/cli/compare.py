"""``carscope compare``."""

import re
from argparse import Namespace
from pathlib import Path

from carscope.errors import InputError
from carscope.gates.comparison import Change, compare
from carscope.results.loading import load, load_figures
from carscope.results.result import Result
from carscope.storage import output_folder
from carscope.util.wording import counted, marked, printable

MOST_ROWS = 30


def main(arguments: Namespace) -> None:
    if arguments.out:
        _require_no_run(arguments.out)
    runs = [_opened(name) for name in arguments.runs]
    for letter, name, run in zip("AB", arguments.runs, runs, strict=True):
        marks = marked(run.manifest.get("marks", ()))
        print(printable(f"{letter}  {name}{f' (on {marks})' if marks else ''}"))
    comparison, most = compare(*runs), None if arguments.all else MOST_ROWS
    _print("Verdicts that differ", comparison.verdicts, most)
    _print("Inputs that differ", comparison.inputs, most)
    _print(
        f"Figures whose intervals do not overlap, of {comparison.compared:,}",
        comparison.figures,
        most,
    )
    if comparison.unmatched:
        print(f"  Not compared: {counted(comparison.unmatched, 'figure')} that only one run has.")
    _print("Figures that differ and have no interval", comparison.headlines, most)
    if arguments.out:
        from carscope.gates.comparison_page import write_page

        print(
            f"\nReport  {write_page(runs[0], runs[1], comparison, arguments.runs, arguments.out)}"
        )


def _require_no_run(out: Path) -> None:
    output_folder.check_usable(out)
    if (out / output_folder.MANIFEST).exists() and "case" in output_folder.read_manifest(out):
        raise InputError(
            f"{out} holds a run, which the page would replace. Choose another folder with --out."
        )


def _opened(name: str) -> Result:
    if name and Path(name).expanduser().is_dir():
        return load(name)
    if re.fullmatch(r"(runs:/)?[0-9a-f]{32}/?", name):
        return load_figures(f"runs:/{name.removeprefix('runs:/')}")
    raise InputError(
        f"{name!r} is neither a folder nor an MLflow run id. Give an output folder, or the 32 "
        "characters that a run prints at its end."
    )


def _print(title: str, changes: list[Change], most: int | None) -> None:
    print(f"\n{title}{'' if changes else ': none'}")
    rows = [[printable(cell) for cell in row] for row in [("", "A", "B"), *changes[:most]]]
    widths = [max(len(row[column]) for row in rows) for column in range(3)]
    for row in rows if changes else []:
        print("", *map(str.ljust, row[:2], widths), row[2], sep="  ")
    if most and len(changes) > most:
        print(f"  and {len(changes) - most:,} more, which --all shows")

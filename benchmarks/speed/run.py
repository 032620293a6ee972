"""Time carscope and a baseline in turn, check that they agree, and print a Markdown table."""

import argparse
import multiprocessing
import os
import statistics
from concurrent.futures import ProcessPoolExecutor, wait
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

import psutil
from contest import Contest, timed
from materials import Materials

GROUPS = ("probes", "networks", "whole_runs")
THREADS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")


class Measured(NamedTuple):
    seconds: float
    answer: Any
    gigabytes: float  # at the peak, with the libraries, the data and any child process


def perform(group: str, name: str, side: str, materials: Materials, repeats: int) -> Any:
    module = import_module(group)
    set_up = getattr(module.CONTESTS[name], side) if side else module.SIDES[name]
    work = set_up(materials)
    runs = [timed(work) for _ in range(repeats + (repeats > 1))][-repeats:]
    return statistics.median(seconds for seconds, _ in runs), runs[-1][1]


def measure(*arguments: Any, all_cores: bool) -> Measured:
    """In a new process, so that neither side inherits the other's memory or caches."""
    os.environ.update(dict.fromkeys(THREADS, str(os.cpu_count() if all_cores else 1)))
    peak, own = 0, psutil.Process()
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        job = pool.submit(perform, *arguments)
        while wait([job], 0.1).not_done:
            with suppress(psutil.Error):
                peak = max(peak, sum(p.memory_info().rss for p in own.children(recursive=True)))
    return Measured(*job.result(), peak / 1e9)


def row(group: str, name: str, contest: Contest, materials: Materials) -> list[str]:
    ours, theirs = (
        measure(group, name, side, materials, contest.repeats, all_cores=contest.all_cores)
        for side in ("ours", "baseline")
    )
    seconds = theirs.seconds * contest.scale
    return [
        contest.title,
        str(os.cpu_count() if contest.all_cores else 1),
        f"{ours.seconds:.3g} s",
        f"{seconds:.3g} s{' (scaled)' * (contest.scale != 1)}",
        f"{seconds / ours.seconds:.3g}x" if contest.goal.endswith("x") else "",
        contest.goal,
        f"{ours.gigabytes:.1f} / {theirs.gigabytes:.1f}",
        contest.agreement(ours.answer, theirs.answer),
    ]


def grow(materials: Materials) -> None:
    growth = import_module("growth")
    print_row(["Audit", "Time", "Against the first", "Peak GB"], header=True)
    found: dict[str, Measured] = {}
    for name in growth.SIDES:
        found[name] = own = measure("growth", name, "", materials, 1, all_cores=True)
        sizes = [f"{count:,} {growth.NAMES[key]}" for key, count in growth.BASE.items()]
        title = ", ".join(sizes) if name == "base" else f"Ten times the {growth.NAMES[name]}"
        ratio = own.seconds / found["base"].seconds
        print_row([title, f"{own.seconds:.3g} s", f"{ratio:.1f}x", f"{own.gigabytes:.1f}"])


def print_row(cells: list[str], header: bool = False) -> None:
    print("\n" * header + "| " + " | ".join(cells) + " |", flush=True)
    if header:
        print("| --- " * len(cells) + "|")


def main() -> None:
    from carscope import environment
    from carscope.devices import describe_hardware

    environment.set_defaults(environment.NO_TELEMETRY)
    contests = {n: (g, c) for g in GROUPS for n, c in import_module(g).CONTESTS.items()}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"{', '.join(contests)}, growth (default: all)")
    parser.add_argument("--data", type=Path, help="your own copy of MNIST")
    parser.add_argument("--folder", type=Path, default=Path("build/bench"), help="to work in")
    arguments = parser.parse_args()
    names = arguments.names or [*contests, "growth"]
    if unknown := set(names) - {*contests, "growth"}:
        parser.error(f"no benchmark is called {min(unknown)}")
    materials = Materials(arguments.folder.absolute())
    materials.prepare(arguments.data)
    print(describe_hardware("cpu"))
    header = ["Work", "Threads", "carscope", "Baseline", "Ratio", "Goal", "Peak GB", "Agreement"]
    print_row(header, header=True)
    for name, (group, contest) in contests.items():
        if name in names:
            print_row(row(group, name, contest, materials))
    if "growth" in names:
        grow(materials)


if __name__ == "__main__":
    main()

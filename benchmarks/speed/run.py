"""Time carscope and a baseline in turn, check that they agree, and print a Markdown table."""

import argparse
import multiprocessing
import os
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor, wait
from contextlib import ExitStack, suppress
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

import psutil
from contest import Contest, timed
from materials import THREADS, Materials

GROUPS = ("probes", "networks", "whole_runs", "audits", "workflows")
REAL = ("cub", "cebab", "adult")  # folders of --data
CORES = os.cpu_count() or 1


class Measured(NamedTuple):
    seconds: float
    answer: Any
    gigabytes: float  # at the peak, with the libraries, the data and any child process


@cache
def set_up(group: str, name: str, side: str, materials: Materials) -> Callable[[], Any]:
    module = import_module(group)
    return (getattr(module.CONTESTS[name], side) if side else module.SIDES[name])(materials)


def perform(*arguments: Any) -> tuple[float, Any]:
    return timed(set_up(*arguments))


def measure(sides: list[tuple[Any, ...]], repeats: int, threads: int) -> list[Measured]:
    """Each side in a process of its own. They take turns, as a machine's speed drifts."""
    os.environ.update(dict.fromkeys(THREADS, str(threads)))
    runs: list[list[Measured]] = [[] for _ in sides]
    with ExitStack() as stack:
        spawn = multiprocessing.get_context("spawn")
        pools = [stack.enter_context(ProcessPoolExecutor(1, spawn)) for _ in sides]
        for pool, side, rounds in [*zip(pools, sides, runs, strict=True)] * repeats:
            process, peak = psutil.Process(pool.submit(os.getpid).result()), 0
            job = pool.submit(perform, *side)
            while not (peak and job.done()):
                with suppress(psutil.Error):
                    family = [process, *process.children(recursive=True)]
                    peak = max(peak, sum(member.memory_info().rss for member in family))
                wait([job], 0.2)
            rounds.append(Measured(*job.result(), peak / 1e9))
    return [
        Measured(min(r.seconds for r in rounds), rounds[0].answer, max(r.gigabytes for r in rounds))
        for rounds in runs
    ]


def row(group: str, name: str, contest: Contest, materials: Materials) -> list[str]:
    threads = CORES if contest.all_cores else 1
    names = ("ours", "baseline") if contest.baseline else ("ours",)
    ours, *others = measure([(group, name, n, materials) for n in names], contest.repeats, threads)
    cells = [contest.title, str(threads), f"{ours.seconds:.3g} s"]
    if not others:
        return [*cells, "", "", f"{ours.gigabytes:.1f}", ""]
    (theirs,) = others
    seconds = theirs.seconds * contest.scale
    ratio = seconds / ours.seconds
    return [
        *cells,
        f"{seconds:.3g} s{' (scaled)' * (contest.scale != 1)}",
        f"{ratio:.3g}x faster" if ratio >= 1 else f"{1 / ratio:.3g}x the time",
        f"{ours.gigabytes:.1f} / {theirs.gigabytes:.1f}",
        contest.agreement(ours.answer, theirs.answer),
    ]


def by_threads(
    group: str, name: str, contest: Contest, materials: Materials, counts: list[int]
) -> list[str]:
    """Time carscope alone, with each number of threads."""
    side = [(group, name, "ours", materials)]
    timings = [measure(side, contest.repeats, threads)[0] for threads in counts]
    return [contest.title, *(f"{timing.seconds:.3g} s" for timing in timings)]


def grow(materials: Materials) -> None:
    growth = import_module("growth")
    print_row(["Audit", "Time", "Against the first", "Peak GB"], header=True)
    timings: dict[str, Measured] = {}
    for name in growth.SIDES:
        timings[name] = audit = measure([("growth", name, "", materials)], 1, CORES)[0]
        sizes = [f"{count:,} {growth.NAMES[key]}" for key, count in growth.BASE.items()]
        title = ", ".join(sizes) if name == "base" else f"Ten times the {growth.NAMES[name]}"
        ratio = audit.seconds / timings["base"].seconds
        print_row([title, f"{audit.seconds:.3g} s", f"{ratio:.1f}x", f"{audit.gigabytes:.1f}"])


def print_row(cells: list[str], header: bool = False) -> None:
    print("\n" * header + "| " + " | ".join(cells) + " |", flush=True)
    if header:
        print("| --- " * len(cells) + "|")


def main() -> None:
    from carscope.config import environment
    from carscope.pytorch.devices import choose_device, describe_hardware

    environment.set_defaults(environment.NO_TELEMETRY)
    contests = {n: (g, c) for g in GROUPS for n, c in import_module(g).CONTESTS.items()}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"{', '.join(contests)}, growth (default: all)")
    parser.add_argument(
        "--data", type=Path, default=Path("data"), help="has mnist, cub, cebab and adult"
    )
    parser.add_argument("--threads", type=int, nargs="+", help="time carscope alone with these")
    parser.add_argument("--folder", type=Path, default=Path("build/bench"), help="to work in")
    arguments = parser.parse_args()
    names = arguments.names or [*contests, "growth"]
    if unknown := set(names) - {*contests, "growth"}:
        parser.error(f"no benchmark is called {min(unknown)}")
    materials = Materials(arguments.folder.absolute(), arguments.data.absolute())
    materials.prepare()
    print(describe_hardware(choose_device("auto")))
    header = ["Work", "Threads", "carscope", "Baseline", "Ratio", "Peak GB", "Agreement"]
    counts = arguments.threads
    print_row(["Work", *(f"Threads: {n}" for n in counts)] if counts else header, header=True)
    for name in filter(contests.__contains__, names):
        group, contest = contests[name]
        if contest.real_data and not all((materials.data / n).is_dir() for n in REAL):
            print_row([contest.title, f"skipped: --data needs {', '.join(REAL)}"])
            continue
        if counts:
            print_row(by_threads(group, name, contest, materials, counts))
        else:
            print_row(row(group, name, contest, materials))
    if "growth" in names:
        grow(materials)


if __name__ == "__main__":
    main()

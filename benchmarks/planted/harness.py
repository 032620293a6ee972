"""The command line of the benchmarks of scans and repairs."""

import argparse
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from problems import problem
from records import FIRST_SEEDS

Plan = tuple[str, str]  # a shortcut, and how closely it went with the class in training


def main(
    description: str,
    plans: dict[str, list[Plan]],
    measure: Callable[[Any, str, int], Iterator[dict[str, Any]]],
    summarise: Callable[[pd.DataFrame], None],
    offset: int = 0,
    build: Callable[..., Any] = problem,
) -> None:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("data", type=Path, help="holds the folders of real data")
    parser.add_argument("--suite", action="append", choices=[*plans])
    parser.add_argument("--shortcut", action="append", help="only the models with this one")
    parser.add_argument("--develop", action="store_true", help="other seeds")
    parser.add_argument("--out", help="a CSV file for every model's rows")
    arguments, rows = parser.parse_args(), []
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    for suite in arguments.suite or plans:
        first = offset + FIRST_SEEDS["develop" if arguments.develop else "report"]
        for seed, (shortcut, training) in enumerate(
            plans[suite], first + 100 * [*plans].index(suite)
        ):
            if arguments.shortcut and shortcut not in arguments.shortcut:
                continue
            about = {"suite": suite, "shortcut": shortcut, "training": training, "seed": seed}
            for row in measure(build(*about.values(), arguments.data), shortcut, seed):
                rows.append(about | row)
                print(
                    *(f"{v:.3f}" if isinstance(v, float) else v for v in rows[-1].values()),
                    flush=True,
                )
            if arguments.out:
                pd.DataFrame(rows).to_csv(arguments.out, index=False)
    summarise(pd.DataFrame(rows))

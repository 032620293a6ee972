"""Error rates of the verdicts, where the true effect is known. docs/usage.md has the results.

python benchmarks/planted/run.py DATA [--suite NAME]... [--develop] [--out FILE.csv]

DATA holds cub/CUB_200_2011, cebab and adult. The backbones' features are kept in build/.
"""

import argparse
import warnings
from collections.abc import Callable
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import cebab
import census
import pandas as pd
import pretrained
import records
import small
import torch
from joblib import Parallel, delayed

SHORTCUTS = {
    "ResNet-18": ["caption", "tint", "border"],
    "ViT-S": ["caption", "tint", "border"],
    "DistilBERT": ["footer", "prefix"],
}
SUITES = (*SHORTCUTS, "small", "Adult", "CEBaB")
REPEATS = 3
Job = Callable[[], list[dict[str, Any]]]


def jobs(suite: str, data: Path, develop: bool) -> list[Job]:
    first, repeats = (
        records.FIRST_SEEDS["develop" if develop else "report"],
        range(1 if develop else REPEATS),
    )
    first += 10_000 * SUITES.index(suite) * (suite != "small")  # so that suites share no draw
    if suite == "small":
        return [partial(small.measure, plan, not develop) for plan in small.plans(first)]
    if suite == "Adult":
        plans = enumerate(product(pretrained.TRAINING, repeats), first)
        return [partial(census.measure, training, seed, data) for seed, (training, _) in plans]
    plans = enumerate(product(SHORTCUTS[suite], pretrained.TRAINING, repeats), first)
    return [partial(pretrained.measure, suite, *plan[:2], seed, data) for seed, plan in plans]


def measure(suite: str, data: Path, develop: bool) -> list[dict[str, Any]]:
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    return [row for job in jobs(suite, data, develop) for row in job()]


def summarise(every: pd.DataFrame) -> None:
    for column in ("said", "confounded"):
        every[column] = every.get(column, pd.Series(False, every.index)).eq(True)
    fair, observed = every[~every["confounded"]], every[every["evidence"] == "observed"]
    if len(edited := every[every["evidence"] == "edits"]):
        records.summarise_edits(edited)
    records.summarise_observed(observed[~observed["confounded"] & ~observed["said"]], "Observed")
    if observed["said"].any():
        records.summarise_observed(observed[observed["said"]], "With `causes_label=False`")
    if "passes" in every:
        print("Most passes an input:", every.groupby("evidence")["passes"].max().round(2).to_dict())
    if "present" in every:
        compared = fair.dropna(subset="present").assign(carscope=fair["verdict"] == "used")
        methods, size = ["carscope", *small.RIVALS], compared["true_size"]
        subsets = {
            "Real, called used": size >= records.REAL,
            "Absent, called used": size < records.ABSENT,
        }
        rows = [
            [title, *(records.share(compared.loc[chosen, m]) for m in methods)]
            for title, chosen in subsets.items()
        ]
        records.print_table(["", *methods], rows)
        random = compared[compared["concept"].str.contains("random")]
        print("Random concepts present at any layer:", records.share(random["present"]))
    print("\nWhere something unaudited goes with the concept:")
    columns = ["suite", "concept", "true", "effect", "verdict"]
    print(every.loc[every["confounded"], columns].round(3).to_string(index=False), end="\n\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--suite", action="append", choices=SUITES)
    parser.add_argument(
        "--develop", action="store_true", help="other seeds, fewer models, no rivals"
    )
    parser.add_argument("--out", help="a CSV file for every concept's row")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    suites = arguments.suite or SUITES
    found = Parallel(n_jobs=-1 if suites[1:] else 1)(
        delayed(measure)(suite, arguments.data, arguments.develop)
        for suite in suites
        if suite != "CEBaB"
    )
    if len(every := pd.DataFrame([row for rows in found for row in rows])):
        if arguments.out:
            every.to_csv(arguments.out, index=False)
        summarise(every)
    if "CEBaB" in suites:
        cebab.compare(arguments.data, "dev.csv" if arguments.develop else "train_inclusive.csv")


if __name__ == "__main__":
    main()

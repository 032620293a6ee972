"""Error rates of the verdicts, where the true effect is known. docs/usage.md has the results.

python benchmarks/planted/run.py [--develop] [--out FILE.csv]
"""

import argparse
import warnings
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
import rivals
import torch
from joblib import Parallel, delayed
from trials import CAUSE, HIDDEN, STYLES, TARGET, TRAINING, Plan, set_up
from worlds import WORLDS

import carscope

# Change the method against the first, and report the second.
FIRST_SEEDS = {"develop": 1000, "report": 2000}
REAL, NONE = 0.1, 0.02  # the largest true effect on any class is at least, or below
BEYOND = (HIDDEN, CAUSE)
METHODS = ("carscope", "mean difference", "TCAR", "Captum's TCAV")


def plans(first_seed: int) -> list[Plan]:
    main = [*product(WORLDS, TRAINING, STYLES)]
    beyond = [*product(WORLDS, [HIDDEN], STYLES[:2]), *[("tables", CAUSE, "masks")] * 3]
    return [Plan(*choice, seed) for seed, choice in enumerate(main + beyond, first_seed)]


def measure(plan: Plan, verdicts_only: bool) -> list[dict[str, Any]]:
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    trial, layers = set_up(plan), WORLDS[plan.world].layers
    result = carscope.audit(
        trial.model,
        trial.audited.inputs,
        trial.audited.labels,
        groups=trial.audited.patients,
        concepts=trial.concepts,
        layers=layers,
        studies=["usage", "global"] if verdicts_only else ["usage", "global", "significance"],
        # None of these changes a verdict or CAR's tests.
        params={"usage.controls": False, "significance.probes": "car", "density.trials": 1},
        seed=plan.seed,
    )
    captum = {} if verdicts_only else rivals.captum_tcav(trial, layers[-1], plan.seed)
    rows = []
    for found in result.verdicts.itertuples():
        name, truth = found.concept, trial.true_effects[found.concept]
        cell = result.scores.set_index(["layer", "concept", "label"]).loc[
            found.layer, name, str(TARGET)
        ]
        calls = {
            "carscope": (found.verdict == "used", cell["effect"]),
            "mean difference": rivals.mean_difference(trial, name, layers[-1]),
            "TCAR": rivals.tcar(result.scores, name, layers[-1]),
            "Captum's TCAV": captum.get(name, (np.nan, np.nan)),
        }
        tests = result.concepts.query("probe == 'car' and concept == @name")
        row = {**vars(plan), "concept": name, "true_size": abs(truth).max(), "true": truth[TARGET]}
        row |= {
            "verdict": found.verdict,
            "reason": found.reason,
            "layer": found.layer,
            "present": tests["present"].any(),
        }
        row |= {"covered": cell["effect_low"] <= truth[TARGET] <= cell["effect_high"]}
        for method, (used, size) in calls.items():
            row |= {f"{method} used": used, f"{method} size": size}
        rows.append(row)
    return rows


def share(flags: pd.Series) -> str:
    return f"{flags.astype(float).mean():.1%} ({flags.sum():.0f}/{flags.count()})"


def summarise(every: pd.DataFrame) -> None:
    rows = every[~every["training"].isin(BEYOND)]
    real, none = rows[rows["true_size"] >= REAL], rows[rows["true_size"] < NONE]
    print(f"{rows['seed'].nunique()} models, {len(rows)} concepts.\n")
    print(f"| | {' | '.join(METHODS)} |\n|{' --- |' * (len(METHODS) + 1)}")
    subsets = {
        f"True effect of {REAL} or more, called used": real,
        "Of those, with no separating hyperplane": real[real["training"].str.contains("either")],
        "No effect, called used": none,
        "Of those, a clean model's mark": none[none["concept"] == "mark"],
        "Of those, correlated with a shortcut": none[
            (none["concept"] == "bystander") & ~none["training"].str.contains("clean")
        ],
    }
    for title, chosen in subsets.items():
        print(f"| {title} | {' | '.join(share(chosen[f'{m} used']) for m in METHODS)} |")
    sizes = (f"{rows[f'{method} size'].corr(rows['true']):.2f}" for method in METHODS)
    print(f"| r with the true effect | {' | '.join(sizes)} |\n")
    unsure, random = rows["verdict"] == "cannot_tell", rows[rows["concept"].str.contains("random")]
    print("True effect, cannot tell:", share(unsure[real.index]))
    print("No effect, cannot tell:", share(unsure[none.index]))
    print("True effect, called not used:", share(real["verdict"] == "not_used"))
    print("Random, called present at any layer:", share(random["present"]))
    print(
        "Interval holds the true effect:",
        share(real["covered"]),
        "of true effects,",
        share(none["covered"]),
        "of none",
    )
    print(
        "Estimate over truth, median by style:",
        (real["carscope size"] / real["true"]).groupby(real["style"]).median().round(2).to_dict(),
    )
    print("\nWhere the comparison itself misleads:")
    print(
        every.drop(rows.index)[["world", "training", "true", "carscope size", "verdict"]]
        .round(3)
        .to_string(index=False)
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--develop", action="store_true", help="other seeds, with no Captum or permutation tests"
    )
    parser.add_argument("--out", help="a CSV file for every concept's row")
    arguments = parser.parse_args()
    chosen = plans(FIRST_SEEDS["develop" if arguments.develop else "report"])
    found = Parallel(n_jobs=-1, verbose=5)(
        delayed(measure)(plan, arguments.develop or plan.training in BEYOND) for plan in chosen
    )
    every = pd.DataFrame([row for rows in found for row in rows])
    if arguments.out:
        every.to_csv(arguments.out, index=False)
    summarise(every)


if __name__ == "__main__":
    main()

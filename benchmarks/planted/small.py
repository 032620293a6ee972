"""Small models on digits, series and tables, audited by carscope and by its rivals."""

from itertools import product
from typing import Any

import rivals
from records import TARGET, record
from trials import CAUSES, HIDDEN, STYLES, TRAINING, Plan, change, set_up
from worlds import WORLDS

import carscope

RIVALS = ("Mean difference", "TCAR", "Captum's TCAV")


def plans(first_seed: int) -> list[Plan]:
    main = [*product(WORLDS, TRAINING, STYLES)]
    beyond = [*product(WORLDS, [HIDDEN], STYLES[:2]), *product(["tables"], CAUSES * 20, ["masks"])]
    return [Plan(*choice, seed) for seed, choice in enumerate(main + beyond, first_seed)]


def measure(plan: Plan, with_rivals: bool) -> list[dict[str, Any]]:
    trial, layers = set_up(plan), WORLDS[plan.world].layers
    with_rivals &= plan.training in TRAINING
    result = carscope.audit(
        trial.model,
        trial.audited.inputs,
        trial.audited.labels,
        groups=trial.audited.patients,
        concepts=trial.concepts,
        layers=layers,
        studies=["verdicts", "global", "significance"] if with_rivals else ["verdicts"],
        # Neither changes a verdict or CAR's tests.
        params={"significance.probes": "car", "density.trials": 1},
        seed=plan.seed,
    )
    captum = rivals.captum_tcav(trial, layers[-1], plan.seed) if with_rivals else {}
    rows = []
    for name, truth in trial.true_effects.items():
        paired = getattr(trial.concepts[name], "paired", False)
        suite = "Small, unlabelled sets" if plan.style != "masks" and not paired else "Small"
        row = record(result, name, truth, **vars(plan), confounded=plan.training == HIDDEN)
        row["suite"] = "Small, a cause of the class" if plan.training in CAUSES else suite
        if paired:
            row["loop"] = change(trial.model, *trial.sides[name][::-1])[TARGET]
        if with_rivals:
            calls = [
                rivals.mean_difference(trial, name, layers[-1]),
                rivals.tcar(result.scores, name, layers[-1]),
                captum[name],
            ]
            row |= dict(zip(RIVALS, calls, strict=True))
            row["present"] = result.concepts.query("probe == 'car' and concept == @name")[
                "present"
            ].any()
        rows.append(row)
    return rows

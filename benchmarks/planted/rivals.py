"""Other ways to ask whether a concept is used."""

import random
import tempfile

import numpy as np
import pandas as pd
import torch
from captum.concept import TCAV, Concept
from records import TARGET
from scipy.stats import ttest_ind
from torch.utils.data import DataLoader
from trials import Trial

RANDOM_SETS, SET_SIZE = 10, 100
LEAD = 0.25  # of the target's TCAR over the other classes'


def mean_difference(trial: Trial, name: str, layer: str) -> bool:
    """Add the difference between the two sides' mean activations, with nothing held level."""
    depth = [*dict(trial.model.named_children())].index(layer) + 1
    front, back = trial.model[:depth], trial.model[depth:]
    with torch.no_grad():
        positives, negatives, lacking = (
            front(torch.from_numpy(x)) for x in (*trial.sides[name], trial.lacking[name])
        )
        moved = lacking + positives.mean(dim=0) - negatives.mean(dim=0)
        effects = (back(moved).softmax(1) - back(lacking).softmax(1)).mean(dim=0)
    return bool(effects.abs().max() >= 0.05)


def tcar(scores: pd.DataFrame, name: str, layer: str) -> bool:
    by_class = scores[(scores["concept"] == name) & (scores["layer"] == layer)].set_index("label")[
        "tcar"
    ]
    lead = by_class[str(TARGET)] - by_class.drop(str(TARGET)).mean()
    return bool(abs(lead) >= LEAD)


def captum_tcav(trial: Trial, layer: str, seed: int) -> dict[str, bool]:
    """Kim et al.'s test: the concept against random sets, beside one random set against others."""
    draws = np.random.default_rng(seed)
    random.seed(seed)  # Captum splits each set with it
    torch.manual_seed(seed)
    np.random.seed(seed)
    made: list[Concept] = []

    def concept(inputs: np.ndarray) -> Concept:
        chosen = torch.from_numpy(draws.permutation(inputs)[:SET_SIZE])
        made.append(Concept(len(made), f"set{len(made)}", DataLoader(chosen, batch_size=SET_SIZE)))
        return made[-1]

    randoms = [concept(trial.audited.inputs) for _ in range(RANDOM_SETS)]
    examples = torch.from_numpy(trial.audited.inputs[trial.audited.labels == TARGET])
    with tempfile.TemporaryDirectory() as folder:
        method = TCAV(trial.model, [layer], save_path=folder)

        def scores(inputs: np.ndarray) -> list[float]:
            first = concept(inputs)
            found = method.interpret(examples, [[first, other] for other in randoms], target=TARGET)
            return [float(by_layer[layer]["sign_count"][0]) for by_layer in found.values()]

        null = scores(trial.audited.inputs)
        real = {name: scores(positives) for name, (positives, _) in trial.sides.items()}
    return {name: bool(ttest_ind(own, null).pvalue < 0.05) for name, own in real.items()}

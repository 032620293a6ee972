"""Small models and quick audits."""

import warnings

import numpy as np
import torch
from torch import nn

import carscope

QUICK = {
    "concepts.size": 30,
    "concepts.repeats": 1,
    "density.trials": 1,
    "significance.permutations": 3,
    "significance.max_permutations": 3,
    "attribution.examples": 4,
    "attribution.steps": 20,
}


def rows(*shape, seed=0):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(seed))


def mlp(outputs=3, *after):
    torch.manual_seed(0)
    layers = nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 8), nn.Tanh(), nn.Linear(8, outputs)
    return nn.Sequential(*layers, *after)


def audit(model, inputs, labels=None, *, params=None, studies=("accuracy", "global"), **options):
    """By default, the concept is every other example of 80."""
    options.setdefault("concepts", {"c": np.arange(80) % 2 == 0})
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        return carscope.audit(
            model, inputs, labels, params=QUICK | (params or {}), studies=studies, **options
        )


def fitted_rows(result, concept="c"):
    """The positions, among the inputs, of the examples that the saved probes were fitted on."""
    sets = result.tables["concept_sets"]
    drawn = sets[(sets["concept"] == concept) & (sets["repeat"] == 0)]
    return drawn["example"].str.extract(r"(\d+)\]")[0].astype(int).tolist()


def saved_activations(result, layer, concept="c"):
    return result.probe(layer, concept).examples_

"""Heads on pretrained backbones, trained with a shortcut or without, and audited three ways."""

from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
from backbones import Classifier, Material, material
from records import TARGET, record
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler
from torch import nn

import carscope
from carscope.util.arrays import Array

# The share of the target class, and of the others, that has the shortcut in training.
TRAINING = {"clean": (0.3, 0.3), "medium": (0.7, 0.1), "strong": (0.97, 0.01)}
AUDITED = 0.7, 0.2  # for every model, so that a clean one's shortcut also goes with the class
TRAINED, PAIRS, OBSERVED = 800, 300, 1000


@cache
def versions(
    backbone: str, shortcut: str, data: Path
) -> tuple[list[Any], torch.Tensor, torch.Tensor]:
    """Every example with the shortcut, and the features without it and with it."""
    own = material(backbone, data)
    marked, known = [*map(own.shortcuts[shortcut].add, own.examples)], len(own.backbone.known)
    features = own.features(own.examples), own.features(marked)
    if len(own.backbone.known) > known:
        own.backbone.save()
    return marked, *features


def measure(
    backbone: str, shortcut: str, training: str, seed: int, data: Path
) -> list[dict[str, Any]]:
    own, random = material(backbone, data), np.random.default_rng(seed)
    marked, without, with_it = versions(backbone, shortcut, data)
    labels = own.labels(random)
    trained, held_out = np.split(random.permutation(len(labels)), [TRAINED])

    def planted(rows: Array, shares: tuple[float, float]) -> Array:
        return random.random(len(rows)) < np.where(labels[rows] == TARGET, *shares)

    has = torch.from_numpy(planted(trained, TRAINING[training]))
    head = fitted_head(
        torch.where(has[:, None], with_it[trained], without[trained]), labels[trained]
    )
    model = Classifier(own.backbone, head)
    with torch.no_grad():
        changes = (head(with_it).softmax(1) - head(without).softmax(1)).double().numpy()
    about = {"suite": backbone, "training": training, "seed": seed}

    rows = held_out[:PAIRS]
    result, passes = _audit(
        own, model, [own.examples[r] for r in rows], labels[rows], own.shortcuts[shortcut], seed
    )
    loop = changes[rows, TARGET].mean()
    found = [
        record(result, "c", changes[held_out].mean(axis=0), **about, loop=loop, passes=passes / 2)
    ]

    rows = random.permutation(held_out)[:OBSERVED]
    mask = planted(rows, AUDITED)
    inputs = [(marked if has else own.examples)[r] for r, has in zip(rows, mask, strict=True)]
    lacking = 1 - np.where(labels[held_out] == TARGET, *AUDITED)
    truth = np.average(changes[held_out], axis=0, weights=lacking)
    for said in (None, False):
        result, passes = _audit(
            own, model, inputs, labels[rows], carscope.Concept(mask, causes_label=said), seed
        )
        found.append(record(result, "c", truth, **about, said=said is not None, passes=passes))
    return found


def _audit(
    own: Material,
    model: Classifier,
    inputs: list[Any],
    labels: Array,
    concept: carscope.Concept,
    seed: int,
) -> tuple[Any, float]:
    """The result, and the passes that it took for each audited example."""
    own.backbone.passes = 0
    options = {"preprocess": own.preprocess, "studies": ["verdicts"], "seed": seed}
    result = carscope.audit(model, inputs, labels, concepts={"c": concept}, **options)
    return result, own.backbone.passes / len(inputs)


def fitted_head(features: torch.Tensor, labels: Array) -> nn.Linear:
    scaler = StandardScaler().fit(features)
    fitted = LogisticRegression(C=0.1, max_iter=500).fit(scaler.transform(features), labels)
    weights = fitted.coef_ / scaler.scale_
    terms = np.column_stack([weights, fitted.intercept_ - weights @ scaler.mean_])
    terms = np.vstack([-terms, terms]) / 2 if len(terms) == 1 else terms
    head = nn.Linear(features.shape[1], len(terms))
    head.weight.data, head.bias.data = (
        torch.tensor(terms[:, :-1]).float(),
        torch.tensor(terms[:, -1]).float(),
    )
    return head

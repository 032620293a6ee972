"""Models with a planted shortcut, each with examples to work on and fresh ones to judge by."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import census
import numpy as np
import pandas as pd
import pretrained
import torch
from backbones import Classifier, material
from pretrained import AUDITED, OBSERVED, TRAINED, TRAINING
from records import TARGET
from torch import nn

from carscope import Concept, edits
from carscope.util.arrays import Array

FRESH = 3000  # rows of a table. Photographs and texts use all that are left
CELLS = {"flag": ("flag", 0, 1), "site": ("site", "north", "east"), "gap": ("score", 0.0, np.nan)}


@dataclass(frozen=True, eq=False)
class Problem:
    model: nn.Module  # its last layer is ``head``
    reference: nn.Module  # trained on the same examples, without the shortcut
    preprocess: Callable[[Any], Any]
    features: Callable[[Any], torch.Tensor]  # the head's input
    run: Callable[[nn.Module, Any], Array]  # probabilities
    counter: Any  # has ``passes``, the examples that the frozen layers have been given
    edit: Concept
    plain: pd.Series | pd.DataFrame  # examples that the model was not trained on
    marked: pd.Series | pd.DataFrame
    labels: Array
    has: Array

    @property
    def given(self) -> Array:
        return np.arange(OBSERVED)

    @property
    def fresh(self) -> Array:
        return np.arange(OBSERVED, len(self.labels))

    def examples(self, rows: Array, has: Array | bool | None = None) -> Any:
        """With the shortcut as it was dealt, or else as ``has`` says."""
        has = self.has[rows] if has is None else np.broadcast_to(has, rows.shape)
        both = pd.concat([self.plain, self.marked], ignore_index=True)
        chosen = both.iloc[rows + has * len(self.plain)].reset_index(drop=True)
        return [*chosen] if isinstance(chosen, pd.Series) else chosen

    def on_fresh(self, model: nn.Module) -> Array:
        """Probabilities, without the shortcut and with it."""
        return np.stack([self.run(model, self.examples(self.fresh, has)) for has in (False, True)])


def problem(suite: str, shortcut: str, training: str, seed: int, data: Path) -> Problem:
    random = np.random.default_rng(seed)
    if suite == "Adult":
        return _table(shortcut, training, seed, random, data)
    own = material(suite, data)
    marked, without, with_it = pretrained.versions(suite, shortcut, data)
    labels = own.labels(random)
    trained, rest = np.split(random.permutation(len(labels)), [TRAINED])
    has = torch.from_numpy(_dealt(labels[trained], TRAINING[training], random))
    heads = [
        pretrained.fitted_head(features, labels[trained])
        for features in (
            torch.where(has[:, None], with_it[trained], without[trained]),
            without[trained],
        )
    ]

    @torch.no_grad()
    def run(model: Classifier, examples: list[Any]) -> Array:
        return model.head(own.features(examples)).softmax(1).numpy()

    sides = [pd.Series([side[n] for n in rest], dtype=object) for side in (own.examples, marked)]
    return Problem(
        *(Classifier(own.backbone, head) for head in heads),
        own.preprocess,
        own.features,
        run,
        own.backbone,
        own.shortcuts[shortcut],
        *sides,
        labels[rest],
        _dealt(labels[rest], AUDITED, random),
    )


def _table(
    shortcut: str, training: str, seed: int, random: np.random.Generator, data: Path
) -> Problem:
    table, labels = census.people(data, seed)
    count, (column, absent, present) = census.TRAINED, CELLS[shortcut]
    end = count + OBSERVED + FRESH
    others = {
        "site": random.choice(["north", "south", "west"], end),
        "score": random.normal(size=end),
    }
    plain, labels = table[:end].assign(flag=0, **others), labels[:end]
    marked = plain.assign(**{column: present})
    has = _dealt(labels[:count], TRAINING[training], random)
    seen = pd.concat([plain[:count][~has], marked[:count][has]]).loc[plain.index[:count]]
    preprocess = census.encoding(seen)
    model, reference = (
        census.trained(preprocess(rows), labels[:count], seed) for rows in (seen, plain[:count])
    )

    def note(module: nn.Module, inputs: Any) -> None:
        model.passes += len(inputs[0])

    model.passes = 0
    model[0].register_forward_pre_hook(note)
    return Problem(
        model,
        reference,
        preprocess,
        torch.no_grad()(lambda rows: model[:-1](preprocess(rows))),
        torch.no_grad()(lambda own, rows: own(preprocess(rows)).softmax(1).numpy()),
        model,
        edits.column(column, absent, present),
        plain[count:],
        marked[count:],
        labels[count:],
        _dealt(labels[count:], AUDITED, random),
    )


def _dealt(labels: Array, shares: tuple[float, float], random: np.random.Generator) -> Array:
    return random.random(len(labels)) < np.where(labels == TARGET, *shares)

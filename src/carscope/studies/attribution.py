"""Which inputs carry each concept, against those that carry the class (Figures 6 and 15)."""

from __future__ import annotations

from collections.abc import Mapping
from itertools import combinations
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from torch import nn

from carscope import progress
from carscope.arrays import Array
from carscope.examples import Examples, Split
from carscope.fitting import ProbeKey
from carscope.method.attribution import attribute, attribute_class
from carscope.method.car import CAR
from carscope.method.layers import activations
from carscope.seeds import derive_seed
from carscope.studies._findings import Findings, pearson

if TYPE_CHECKING:
    from carscope.params import AttributionParams

GALLERY = 10  # examples
CHUNK = 100  # examples between progress reports


def run(
    model: nn.Module,
    examples: Examples,
    densities: Mapping[ProbeKey, CAR],
    attribution: AttributionParams,
    seed: int,
) -> Findings:
    rows = _classes_in_turn(examples, derive_seed(seed, "attribution examples"))
    rows = rows if attribution.examples == "all" else rows[: attribution.examples]
    inputs, labels = examples.inputs(rows), examples.labels[rows]
    maps = {key: np.empty_like(inputs) for key in densities}
    vanilla = np.empty_like(inputs)
    for start in progress.track(range(0, len(rows), CHUNK), f"batches of {CHUNK}"):
        chunk = slice(start, start + CHUNK)
        settings: dict[str, Any] = {
            "method": attribution.method,
            "n_steps": attribution.steps,
            "random_state": derive_seed(seed, "attribution", start),
        }
        vanilla[chunk] = attribute_class(model, inputs[chunk], labels[chunk], **settings)
        for key, probe in densities.items():
            maps[key][chunk] = attribute(probe, model, inputs[chunk], layer=key.layer, **settings)

    with_baseline = np.concatenate([np.zeros_like(inputs[:1]), inputs])
    hidden = activations(model, with_baseline, [key.layer for key in densities])
    by_concept = pd.DataFrame(
        {
            "layer": key.layer,
            "concept": key.concept,
            "examples": len(rows),
            "r_vanilla": pearson(maps[key], vanilla),
            "example_r_vanilla": _median_absolute_r(maps[key], vanilla),
            "completeness_error": _completeness_error(probe.density(hidden[key.layer]), maps[key]),
        }
        for key, probe in densities.items()
    )
    pairs = pd.DataFrame(
        [(a.concept, b.concept, pearson(maps[a], maps[b])) for a, b in combinations(maps, 2)],
        columns=["concept", "other_concept", "r"],
    )
    return Findings(
        {"attribution": by_concept, "attribution_pairs": pairs},
        {
            "attribution/max_r_vanilla": by_concept["r_vanilla"].abs().max(),
            "attribution/max_example_r_vanilla": by_concept["example_r_vanilla"].max(),
            "attribution/max_completeness_error": by_concept["completeness_error"].max(),
        },
        {
            "inputs": inputs[:GALLERY],
            "labels": labels[:GALLERY],
            "vanilla": vanilla[:GALLERY],
            "concepts": np.stack([values[:GALLERY] for values in maps.values()]),
        },
    )


def _classes_in_turn(examples: Examples, seed: int) -> Array:
    """Test rows at random, one of each class in turn, so that any first few are balanced."""
    rows = np.random.default_rng(seed).permutation(examples.rows(Split.TEST))
    labels = pd.Series(examples.labels[rows])
    return rows[np.lexsort([labels, labels.groupby(labels).cumcount()])]


def _median_absolute_r(maps: Array, vanilla: Array) -> float:
    """Agreement within one example. In the pooled r, a map and its mirror image cancel."""
    return pd.Series(map(pearson, maps, vanilla)).abs().median()


def _completeness_error(density: Array, maps: Array) -> float:
    """How far attributions are from adding up to the change in density, relative to that change.

    ``density`` has the baseline's first, then each example's.
    """
    change = density[1:] - density[0]
    gap = maps.reshape(len(maps), -1).sum(axis=1, dtype=np.float64) - change
    return float(np.abs(gap).sum() / np.abs(change).sum()) if change.any() else np.nan

"""Which inputs carry each concept, against those that carry the class (Figures 6 and 15)."""

from __future__ import annotations

from collections.abc import Mapping
from itertools import combinations
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from carscope import progress
from carscope.arrays import Array
from carscope.examples import Activations
from carscope.fitting import ProbeKey
from carscope.method.attribution import (
    Attributions,
    NoGradientError,
    Path,
    attribute_class,
    attribute_concept,
)
from carscope.method.car import CAR
from carscope.method.head import Head
from carscope.method.inputs import Inputs
from carscope.method.survey import is_costly
from carscope.method.tap import Network
from carscope.pool import Pool
from carscope.seeds import derive_seed
from carscope.studies._findings import Findings, pearson
from carscope.studies._showing import as_arrays, example_values, kind_of, tokens_of

if TYPE_CHECKING:
    from carscope.params import AttributionParams

GALLERY = 10  # examples
# Each example costs as much as 50 in training, for each concept.
AUTOMATIC, AUTOMATIC_IF_COSTLY = 200, 5


def run(
    model: Network,
    pool: Pool,
    test_activations: Activations,
    densities: Mapping[ProbeKey, CAR],
    attribution: AttributionParams,
    seed: int,
) -> Findings:
    members = pool.members(model.head or Head(), test_activations)
    rows, labels = _classes_in_turn(pool, members, derive_seed(seed, "attribution examples"))
    first = example_values(model.module, pool.inputs, pool.scored[0])
    kind, count = kind_of(pool.inputs, first), attribution.examples
    if count == "auto":
        count = AUTOMATIC_IF_COSTLY if is_costly(pool.inputs) else AUTOMATIC
    if count != "all":
        rows, labels = rows[:count], labels[:count]
    if not len(rows):
        return Findings({}, {}, notes=["No example is in any class, so attribution did not run."])
    inputs, baseline = pool.inputs.take(rows), _baseline(model, pool, kind)
    path = Path(attribution.method, attribution.steps, derive_seed(seed, "attribution"), baseline)
    try:
        vanilla = attribute_class(model, inputs, labels, path).maps
        found = {
            key: attribute_concept(model, inputs, densities[key], key.layer, path)
            for key in progress.track(list(densities), "concepts")
        }
    except NoGradientError as error:
        return Findings({}, {}, notes=[f"Attribution did not run. {error}"])

    maps = {key.concept: attributions.maps for key, attributions in found.items()}
    by_concept = pd.DataFrame(
        {
            "layer": key.layer,
            "concept": key.concept,
            "examples": len(rows),
            "r_vanilla": pearson(_pooled(attributions.maps), _pooled(vanilla)),
            "example_r_vanilla": _median_absolute_r(attributions.maps, vanilla),
            "completeness_error": _completeness_error(attributions),
        }
        for key, attributions in found.items()
    )
    pairs = pd.DataFrame(
        [(a, b, pearson(_pooled(maps[a]), _pooled(maps[b]))) for a, b in combinations(maps, 2)],
        columns=["concept", "other_concept", "r"],
    )
    tables = {"attribution": by_concept, "attribution_pairs": pairs}
    arrays = {"labels": labels[:GALLERY]}
    if kind == "table":
        tables["attribution_features"] = _by_feature(inputs, maps)
    elif kind == "text":
        tables["attribution_tokens"] = _by_token(model, inputs, maps)
    elif kind:
        for place in range(min(GALLERY, len(rows))):
            shown = [
                example_values(model.module, inputs, place),
                *(m[place] for m in maps.values()),
            ]
            arrays |= as_arrays(kind, str(place), np.stack([*shown, vanilla[place]]))
    metrics = {
        "attribution/max_r_vanilla": by_concept["r_vanilla"].abs().max(),
        "attribution/max_example_r_vanilla": by_concept["example_r_vanilla"].max(),
        "attribution/max_completeness_error": by_concept["completeness_error"].max(),
    }
    return Findings(tables, metrics, arrays)


def _classes_in_turn(pool: Pool, members: Array, seed: int) -> tuple[Array, Array]:
    """Scored rows at random, one of each class in turn, so that any first few are balanced."""
    random = np.random.default_rng(seed)
    places = random.permutation(np.flatnonzero(members.any(axis=1)))
    # One of an example's classes, at random.
    labels = pd.Series(
        (members[places] * (1 + random.random(members[places].shape))).argmax(axis=1)
    )
    order = np.lexsort([labels, labels.groupby(labels).cumcount()])
    return pool.scored[places[order]], labels.to_numpy()[order]


def _baseline(model: Network, pool: Pool, kind: str) -> Any:
    """A blank input. A table has none, as zero is a real value there, so it gets its mean row."""
    if kind != "table":
        return 0.0
    rows = [example_values(model.module, pool.inputs, row) for row in pool.scored[:1000]]
    return np.nanmean(rows, axis=0) if len({row.shape for row in rows}) == 1 else 0.0


def _by_feature(inputs: Inputs, maps: Mapping[str, list[Array]]) -> pd.DataFrame:
    width = len(next(iter(maps.values()))[0])
    names = inputs.sources[inputs.part[0]].features or [f"feature {n}" for n in range(width)]
    return pd.concat(
        pd.DataFrame({"concept": concept, "feature": names, "size": np.abs(values).mean(axis=0)})
        for concept, values in maps.items()
    ).reset_index(drop=True)


def _by_token(model: Network, inputs: Inputs, maps: Mapping[str, list[Array]]) -> pd.DataFrame:
    parts = [
        pd.DataFrame({"concept": concept, "place": place, "token": tokens, "share": values[place]})
        for place in range(min(GALLERY, len(inputs)))
        for tokens in [tokens_of(model.module, inputs, place)]
        for concept, values in maps.items()
    ]
    return pd.concat(parts, ignore_index=True)


def _pooled(maps: list[Array]) -> Array:
    return np.concatenate([values.ravel() for values in maps])


def _median_absolute_r(maps: Any, vanilla: Any) -> float:
    """Agreement within one example. In the pooled r, a map and its mirror image cancel."""
    return pd.Series(map(pearson, maps, vanilla)).abs().median()


def _completeness_error(found: Attributions) -> float:
    """How far attributions are from adding up to the change in density, relative to that change."""
    gap = np.array([values.sum(dtype=np.float64) for values in found.maps]) - found.change
    return float(np.abs(gap).sum() / np.abs(found.change).sum()) if found.change.any() else np.nan

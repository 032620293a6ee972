"""Which inputs carry each concept, against those that carry the class (Figures 6 and 15)."""

from collections.abc import Mapping
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

from carscope.config.params import AttributionParams
from carscope.errors import unknown
from carscope.examples.base import Form
from carscope.examples.dataset import AuditDataset
from carscope.examples.selection import Selection
from carscope.explain.attribution import Attributions, NoGradientError, attribute_all, incomplete
from carscope.models.layers.tap import Network
from carscope.outputs.activations import Activations
from carscope.probes.car import CAR
from carscope.probes.fitting import ProbeKey
from carscope.stats.estimates import pearson
from carscope.studies.shared.attribution_plan import plan_attribution
from carscope.studies.shared.display import as_arrays, tokens_of
from carscope.studies.shared.findings import Findings
from carscope.util.arrays import Array

GALLERY = 10  # examples


def run(
    model: Network,
    dataset: AuditDataset,
    activations: Activations,
    densities: Mapping[ProbeKey, CAR],
    attribution: AttributionParams,
    featured: tuple[str, ...],
    seed: int,
) -> Findings:
    members = dataset.members(model.kind, activations)
    if not members.any():
        return Findings({}, {}, notes=["No example is in any class, so attribution did not run."])
    plan = plan_attribution(model, dataset, members, attribution, seed)
    inputs, labels, form, path = plan.inputs, plan.labels, plan.form, plan.path
    densities = _chosen(densities, attribution.concepts, featured)
    try:
        *each, own = attribute_all(
            model, inputs, [*densities.values()], activations.deepest, path, labels
        )
    except NoGradientError as error:
        return Findings({}, {}, notes=[f"Attribution did not run. {error}"])

    found, vanilla = dict(zip(densities, each, strict=True)), own.maps
    maps = {key.concept: attributions.maps for key, attributions in found.items()}
    by_concept = pd.DataFrame(
        {
            "layer": key.layer,
            "concept": key.concept,
            "examples": len(inputs),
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
    if form is Form.TABLE:
        tables["attribution_features"] = _by_feature(inputs, maps)
    elif form is Form.TEXT:
        tables["attribution_tokens"] = _by_token(model, inputs, maps)
    elif form:
        for place in range(min(GALLERY, len(inputs))):
            shown = [
                model.main_input(inputs, place),
                *(m[place] for m in maps.values()),
            ]
            arrays |= as_arrays(form, str(place), np.stack([*shown, vanilla[place]]))
    metrics = {
        "attribution/max_r_vanilla": by_concept["r_vanilla"].abs().max(),
        "attribution/max_example_r_vanilla": by_concept["example_r_vanilla"].max(),
        "attribution/max_completeness_error": by_concept["completeness_error"].max(),
    }
    # GradientShap's sums are right only on average.
    note = incomplete(each, "attribution.steps") * (path.method == "integrated_gradients")
    return Findings(tables, metrics, arrays, [note] * bool(note))


def _chosen(
    densities: Mapping[ProbeKey, CAR], names: tuple[str, ...], featured: tuple[str, ...]
) -> Mapping[ProbeKey, CAR]:
    known = [key.concept for key in densities]
    if names == ("auto",) and featured:  # others stand in for any that the data lacks
        names = tuple(sorted(known, key=lambda name: name not in featured)[: len(featured)])
    elif names in (("auto",), ("all",)):
        return densities
    for name in names:
        if name not in known:
            raise unknown("concept", name, known, where=" in attribution.concepts")
    return {key: region for key, region in densities.items() if key.concept in names}


def _by_feature(inputs: Selection, maps: Mapping[str, list[Array]]) -> pd.DataFrame:
    width = len(next(iter(maps.values()))[0])
    names = inputs.source().feature_names or [f"feature {n}" for n in range(width)]
    return pd.concat(
        pd.DataFrame({"concept": concept, "feature": names, "size": np.abs(values).mean(axis=0)})
        for concept, values in maps.items()
    ).reset_index(drop=True)


def _by_token(model: Network, inputs: Selection, maps: Mapping[str, list[Array]]) -> pd.DataFrame:
    parts = [
        pd.DataFrame({"concept": concept, "place": place, "token": tokens, "share": values[place]})
        for place in range(min(GALLERY, len(inputs)))
        for tokens in [tokens_of(model, inputs, place)]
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

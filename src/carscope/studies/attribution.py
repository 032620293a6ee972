"""Which inputs carry each concept, against those that carry the class (Figures 6 and 15)."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd
from scipy.ndimage import gaussian_filter

from carscope.config.params import AttributionParams
from carscope.errors import InputError, unknown
from carscope.examples.base import COLOURS, Form
from carscope.examples.dataset import AuditDataset
from carscope.examples.selection import Selection
from carscope.explain.attribution import (
    Attributions,
    IntegrationPath,
    NoGradientError,
    attribute_all,
    incomplete,
)
from carscope.models.layers.tap import Network
from carscope.models.layers.trial_passes import is_costly
from carscope.outputs.activations import Activations
from carscope.probes.car import CAR
from carscope.probes.fitting import ProbeKey
from carscope.stats.estimates import pearson
from carscope.studies.shared.allowance import ATTRIBUTION, Allowance, saving_note
from carscope.studies.shared.display import as_arrays, tokens_of
from carscope.studies.shared.findings import Findings
from carscope.util.arrays import Array
from carscope.util.seeds import derive_seed
from carscope.util.wording import counted, listed, quoted

GALLERY = 10  # examples
# Each example costs as much as 50 in training, for each concept.
AUTOMATIC, AUTOMATIC_IF_COSTLY = 200, 5
SPLIT_LINES = 2  # how many times as many points a text takes, as its line is split until it adds up
BLUR = 50 / 299  # the paper's width, as a share of its images' side


def run(
    model: Network,
    dataset: AuditDataset,
    activations: Activations,
    densities: Mapping[ProbeKey, CAR],
    attribution: AttributionParams,
    featured: tuple[str, ...],
    allowance: Allowance | None,
    seed: int,
) -> Findings:
    members = dataset.members(model.kind, activations)
    if not members.any():
        return Findings({}, {}, notes=["No example is in any class, so attribution did not run."])
    first = [*map(dataset.classes.index, allowance.classes)] if allowance else []
    plan, notes = plan_attribution(model, dataset, members, attribution, seed, first), list[str]()
    densities = _chosen(densities, attribution.concepts, featured)
    if allowance and attribution.examples == "auto":
        may_drop = attribution.concepts == ("auto",)
        plan, densities = _within(allowance, plan, densities, may_drop=may_drop)
        named = listed(quoted(key.concept) for key in densities)
        notes = [
            saving_note(f"attribution is for {named} on {counted(len(plan.inputs), 'example')}")
        ]
    inputs, labels, form, path = plan.inputs, plan.labels, plan.form, plan.path
    try:
        *each, of_class = attribute_all(
            model, inputs, [*densities.values()], activations.deepest, path, labels
        )
    except NoGradientError as error:
        return Findings({}, {}, notes=[f"Attribution did not run. {error}"])

    by_key, vanilla = dict(zip(densities, each, strict=True)), of_class.maps
    maps = {key.concept: attributions.maps for key, attributions in by_key.items()}
    by_concept = pd.DataFrame(
        {
            "layer": key.layer,
            "concept": key.concept,
            "examples": len(inputs),
            "r_vanilla": pearson(_pooled(attributions.maps), _pooled(vanilla)),
            "example_r_vanilla": _median_absolute_r(attributions.maps, vanilla),
            "completeness_error": _completeness_error(attributions),
        }
        for key, attributions in by_key.items()
    )
    pairs = pd.DataFrame(
        [(a, b, pearson(_pooled(maps[a]), _pooled(maps[b]))) for a, b in combinations(maps, 2)],
        columns=["concept", "other_concept", "r"],
    )
    tables = {"attribution": by_concept, "attribution_pairs": pairs}
    arrays = {"labels": labels[:GALLERY]}
    if form is Form.TABLE:
        tables["attribution_features"] = _by_feature(plan, maps)
    elif form is Form.TEXT:
        tables["attribution_tokens"] = _by_token(model, inputs, maps)
    elif form:
        for place in range(min(GALLERY, len(inputs))):
            drawn = [m[place] for m in (*maps.values(), vanilla)]
            arrays |= as_arrays(
                form, str(place), np.stack([model.main_input(inputs, place), *drawn])
            )
    metrics = {
        "attribution/max_r_vanilla": by_concept["r_vanilla"].abs().max(),
        "attribution/max_example_r_vanilla": by_concept["example_r_vanilla"].max(),
        "attribution/max_completeness_error": by_concept["completeness_error"].max(),
    }
    # GradientShap's sums are right only on average.
    note = incomplete(each, "attribution.steps") * (path.method == "integrated_gradients")
    return Findings(tables, metrics, arrays, notes + [note] * bool(note))


@dataclass(frozen=True)
class AttributionPlan:
    inputs: Selection
    labels: Array
    form: Form | None
    path: IntegrationPath

    def feature_names(self, width: int) -> Sequence[str]:
        return self.inputs.source().feature_names or [f"feature {n}" for n in range(width)]


def plan_attribution(
    model: Network,
    dataset: AuditDataset,
    members: Array,
    params: AttributionParams,
    seed: int,
    leading: Sequence[int] = (),
) -> AttributionPlan:
    """The ``leading`` classes have the first turns."""
    rows, labels = _classes_in_turn(
        dataset, members, leading, derive_seed(seed, "attribution examples")
    )
    first = model.main_input(dataset.inputs, dataset.scored[0])
    form, count = dataset.inputs.source().form_of(first), params.examples
    if count == "auto":
        count = AUTOMATIC_IF_COSTLY if is_costly(dataset.inputs) else AUTOMATIC
    if count != "all":
        rows, labels = rows[:count], labels[:count]
    baseline = _baseline(model, dataset, form, params.baseline)
    path = IntegrationPath(params.method, params.steps, derive_seed(seed, "attribution"), baseline)
    return AttributionPlan(dataset.inputs.take(rows), labels, form, path)


def blurred(images: Array) -> Array:
    """Blur a batch of images, with the colours first or last or absent."""
    axes = (1, 2) if images.ndim == 3 or images.shape[1] not in COLOURS else (2, 3)
    return gaussian_filter(images, BLUR * min(images.shape[axis] for axis in axes), axes=axes)


def _classes_in_turn(
    dataset: AuditDataset, members: Array, leading: Sequence[int], seed: int
) -> tuple[Array, Array]:
    """Scored rows at random, one of each class in turn, so that any first few are balanced."""
    random = np.random.default_rng(seed)
    places = random.permutation(np.flatnonzero(members.any(axis=1)))
    # One of an example's classes, at random.
    labels = pd.Series(
        (members[places] * (1 + random.random(members[places].shape))).argmax(axis=1)
    )
    order = np.lexsort([labels, ~labels.isin(leading), labels.groupby(labels).cumcount()])
    return dataset.scored[places[order]], labels.to_numpy()[order]


def _baseline(model: Network, dataset: AuditDataset, form: Form | None, choice: str) -> Any:
    """Choose a blank input by default or, as zero is a real value in a table, its mean."""
    if choice == "zero" or (choice == "auto" and form is not Form.TABLE):
        return 0.0
    if form is Form.TEXT or (choice == "blur" and form is not Form.IMAGE):
        raise InputError(
            f"attribution.baseline={choice} does not suit these inputs. Set it to auto."
        )
    if choice == "blur":
        return blurred
    most = 100 if is_costly(dataset.inputs) else 1000
    rows = [model.main_input(dataset.inputs, row) for row in dataset.scored[:most]]
    if len({row.shape for row in rows}) == 1:
        return np.nanmean(rows, axis=0)
    if choice == "mean":
        raise InputError(
            "The examples differ in size, so they have no mean. Set attribution.baseline to auto."
        )
    return 0.0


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


def _within(
    allowance: Allowance,
    plan: AttributionPlan,
    densities: Mapping[ProbeKey, CAR],
    *,
    may_drop: bool,
) -> tuple[AttributionPlan, Mapping[ProbeKey, CAR]]:
    """Keep the concepts that are singled out, and as many examples as can be paid for."""
    # A point goes forward once, and backward for the class and for each concept.
    points = plan.path.steps * (SPLIT_LINES if plan.form is Form.TEXT else 1)
    if may_drop:
        keys = {key.concept: key for key in densities}
        wanted = [keys[name] for name in allowance.concepts if name in keys] or [*densities]
        kept = wanted[: max(allowance.affords(ATTRIBUTION, points) - 2, 1)]
        densities = {key: region for key, region in densities.items() if key in kept}
    count = max(allowance.affords(ATTRIBUTION, points * (2 + len(densities))), 1)
    return replace(
        plan, inputs=plan.inputs.take(slice(count)), labels=plan.labels[:count]
    ), densities


def _by_feature(plan: AttributionPlan, maps: Mapping[str, list[Array]]) -> pd.DataFrame:
    names = plan.feature_names(len(next(iter(maps.values()))[0]))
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
    """Correlate within each example, as in the pooled r a map and its mirror image cancel."""
    return pd.Series(map(pearson, maps, vanilla)).abs().median()


def _completeness_error(attributions: Attributions) -> float:
    """How far attributions are from adding up to the change in density, relative to that change."""
    total = abs(attributions.change).sum()
    return float(attributions.gaps.sum() / total) if total else np.nan

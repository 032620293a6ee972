"""Which classes go with which concepts, beside the truth (Table 1, Figures 5 and 13)."""

import math
from collections.abc import Sequence
from itertools import product
from typing import cast

import numpy as np
import pandas as pd

from carscope.concepts.sets import ConceptSet, each_set
from carscope.explain.scores import sensitivities, share_by_label
from carscope.models.layers.trial_passes import is_costly
from carscope.probes.fitted import FittedAudit
from carscope.probes.fitting import ProbeKey, inside_region
from carscope.probes.linear import LinearProbe
from carscope.studies.shared.allowance import TCAV, Allowance, saving_note
from carscope.studies.shared.class_scores import agreement, true_shares
from carscope.studies.shared.findings import Findings
from carscope.util import progress
from carscope.util.arrays import Array
from carscope.util.recall import Recall
from carscope.util.seeds import derive_seed
from carscope.util.wording import listed

TCAV_COLUMNS = {"tcav": "probability", "tcav_logit": "logit"}
SCORES = ("tcar", *TCAV_COLUMNS)
A_TURN = 16  # examples of one class
TOLERANCE, Z = 0.1, 1.96  # a sampled TCAV score is this near that of all examples, 95% of the time


def run(
    audit: FittedAudit,
    thorough: bool,
    allowance: Allowance | None,
    seed: int,
    room: float,
    recall: Recall,
) -> Findings:
    dataset = audit.dataset
    # An example counts once for each of its classes.
    places, labels = np.nonzero(audit.members)
    if not len(places):
        return Findings({}, {}, notes=["No example is in any class, so there are no class scores."])
    rows, layers = dataset.scored[places], list(audit.activations.by_layer)
    draws = list(each_set(audit.sets, "fit"))

    def vector(layer: str, drawn: ConceptSet) -> Array:
        probe = cast(LinearProbe, audit.probes[ProbeKey(layer, drawn.concept, drawn.repeat, "cav")])
        return np.asarray(probe.coef_)[0]

    # As many concept vectors at a time as there is room for. Each lot is a pass of the model.
    step = max(1, int(room // (12 * sum(map(audit.activations.width, layers)))))
    differentiable = audit.model.has_layers
    sampled = differentiable and not thorough and is_costly(dataset.inputs)
    chosen = _sample(labels, derive_seed(seed, "tcav")) if sampled else np.arange(len(labels))
    to_tolerance = len(chosen)
    if allowance:
        chosen = chosen[
            _within(allowance, labels[chosen], dataset.classes, derive_seed(seed, "turns"))
        ]
    lots = [
        sensitivities(
            audit.model,
            dataset.inputs.take(rows[chosen]),
            labels[chosen],
            {n: np.stack([vector(n, d) for d in draws[start : start + step]]) for n in layers},
            recall=lambda places, *rest: recall(rows[chosen][places], *rest),
        )
        for start in range(0, len(draws) * differentiable, step)
    ] or [{output: {} for output in TCAV_COLUMNS.values()}]
    slopes = {
        output: {layer: np.hstack([lot[output][layer] for lot in lots]) for layer in reached}
        for output, reached in lots[0].items()
    }
    parts, taken = [], np.bincount(labels[chosen], minlength=len(dataset.classes))
    for layer, (column, drawn) in progress.track(list(product(layers, enumerate(draws))), "probes"):
        region = audit.probes[ProbeKey(layer, drawn.concept, drawn.repeat, "car")]
        inside = inside_region(region, drawn, audit.activations, layer, dataset)[places]
        known = audit.truth[drawn.concept].to_numpy(np.float64)[rows]
        columns = {
            "layer": layer,
            "concept": drawn.concept,
            "repeat": drawn.repeat,
            "examples": pd.Series(labels).value_counts().sort_index(),
            "truth": true_shares(known, labels),
            "tcar": share_by_label(inside, labels),
        }
        for name, output in TCAV_COLUMNS.items():
            slope = slopes[output].get(layer)
            columns[name] = (
                np.nan if slope is None else share_by_label(slope[:, column] > 0, labels[chosen])
            )
        part = pd.DataFrame(columns)
        part["tcav_examples"] = taken[part.index] * (layer in slopes["logit"])
        part.insert(2, "label", [dataset.classes[label] for label in part.index])
        parts.append(part)
    scores = pd.concat(parts, ignore_index=True)

    tables = {"global": scores.query("repeat == 0").drop(columns="repeat").reset_index(drop=True)}
    metrics = {}
    truths = scores.query("repeat == 0")["truth"].dropna()
    if len(truths) > 2 * len(layers) and np.ptp(truths):  # two points always make a line
        tables["global_agreement"] = by_draw = _agreement(scores.dropna(subset="truth"))
        deepest = by_draw.set_index(["layer", "repeat"]).loc[(layers[-1], 0)]
        metrics = {f"global/{name}": value for name, value in deepest.items()}
    cut_off = [layer for layer in layers if layer not in slopes["logit"]]
    note = (
        f"TCAV is left empty at {listed(cut_off)}, which no gradient reaches. Remove any "
        "detach() or no_grad() on the way to the output."
    )
    notes = [note] if cut_off and differentiable else []
    if len(chosen) < to_tolerance:
        classes = f"{len(np.unique(labels[chosen])):,} of {len(np.unique(labels)):,} classes"
        subset = f"{len(chosen):,} of {len(labels):,} examples, from {classes}"
        notes.append(saving_note(f"TCAV is for a random subset: {subset}"))
    elif len(chosen) < len(labels):
        notes.append(
            f"TCAV is for a random subset: {len(chosen):,} of {len(labels):,} examples, which puts "
            f"95% of the scores within {TOLERANCE} of those for all. thorough=true takes all."
        )
    return Findings(tables, metrics, notes=notes)


def _sample(labels: Array, seed: int) -> Array:
    """Sample each class as far as the tolerance needs for a score of 0.5, which varies most."""
    random, unbounded, chosen = np.random.default_rng(seed), (Z / 2 / TOLERANCE) ** 2, []
    for label in np.unique(labels):
        rows = random.permutation(np.flatnonzero(labels == label))
        chosen.append(rows[: math.ceil(unbounded / (1 + (unbounded - 1) / len(rows)))])
    return np.sort(np.concatenate(chosen))


def _within(allowance: Allowance, labels: Array, classes: Sequence[str], seed: int) -> Array:
    """Deal examples to the classes by turns: to those singled out, and then to the commonest."""
    order = np.random.default_rng(seed).permutation(len(labels))
    dealt = pd.Series(labels[order])
    ranks = dealt.map(lambda label: allowance.class_rank(classes[label]))
    turns, sizes = dealt.groupby(dealt).cumcount() // A_TURN, np.bincount(dealt)[dealt]
    first = np.lexsort([dealt, -sizes, ranks, turns])
    return np.sort(order[first[: allowance.affords(TCAV, 1 + len(TCAV_COLUMNS))]])


def _agreement(scores: pd.DataFrame) -> pd.DataFrame:
    return pd.DataFrame(
        {"layer": layer, "repeat": repeat}
        | {f"r_{score}": agreement(cells, score) for score in SCORES}
        for (layer, repeat), cells in scores.groupby(["layer", "repeat"], sort=False)
    )

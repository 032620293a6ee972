"""Which concepts can be repaired, and which examples have those that were given as examples."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from carscope.concepts.sets import ConceptSet, each_set
from carscope.concepts.sides import Sides, comparison_table, each_comparison
from carscope.errors import InputError
from carscope.examples.dataset import AuditDataset
from carscope.outputs.activations import Activations
from carscope.probes.car import CAR
from carscope.probes.fast.gram import Gram
from carscope.probes.fitting import out_of_fold
from carscope.repairing.design import classes_of
from carscope.util.arrays import Array
from carscope.util.wording import counted, listed, quoted

FEWEST, FEWEST_PAIRS = 6, 30  # examples in a group; pairs
KNOWN = 0.9  # of the examples, below which a concept's region labels the rest
LARGE_CLASS = 0.15  # of the examples


class Labelled(NamedTuple):
    truth: pd.DataFrame
    compared: pd.DataFrame
    regions: pd.DataFrame  # the layer and cross-validated accuracy of each that was needed
    skipped: dict[str, str]  # the concepts that cannot be repaired, with why


def labelled_by_regions(
    dataset: AuditDataset,
    truth: pd.DataFrame,
    compared: pd.DataFrame,
    sets: pd.DataFrame,
    activations: Activations,
    repaired: Sequence[str],
) -> Labelled:
    draws = {drawn.concept: drawn for drawn in each_set(sets, "fit") if drawn.repeat == 0}
    truth, comparisons, regions, skipped = truth.copy(), [], [], {}
    for sides in each_comparison(compared):
        name, known = sides.concept, truth[sides.concept].to_numpy(np.float64, copy=True)
        unknown = dataset.scored[np.isnan(known[dataset.scored])]
        is_open = not (sides.paired or sides.values) and (
            len(unknown) > (1 - KNOWN) * len(dataset.scored)
        )
        if is_open and activations.by_layer:
            drawn = draws[name]
            scores = {n: region_correct(activations, n, drawn).mean() for n in activations.by_layer}
            layer = max(scores, key=lambda own: scores[own])
            region = CAR(C=10).fit(activations.of(layer, drawn.rows), drawn.has_concept)
            known[unknown] = region.predict(activations.of(layer, unknown))
            truth[name], has = known, known[dataset.scored]
            if np.ptp(has):
                sides = Sides(name, dataset.scored[has == 1], dataset.scored[has == 0], False)
                regions.append((name, layer, scores[layer], len(unknown)))
            else:
                skipped[name] = "its region puts all the examples on one side. Give it as an edit"
        elif is_open:
            skipped[name] = "the model has no layers in which to recognise it. Give it as a mask"
        comparisons.append(sides)
        if reason := skipped.get(name) or _too_few(dataset, sides):
            skipped[name] = reason
    table = pd.DataFrame(regions, columns=["concept", "layer", "accuracy", "examples"])
    skipped = {name: reason for name, reason in skipped.items() if name in repaired}
    return Labelled(truth, comparison_table(comparisons), table, skipped)


def region_correct(activations: Activations, layer: str, drawn: ConceptSet) -> Array:
    """Whether each member of the set is recognised by a region that has not seen it."""
    gram = Gram(activations.view(layer, drawn.rows))
    return (out_of_fold(CAR(C=10), gram, drawn) == drawn.has_concept).astype(np.float64)


def require_every_class(dataset: AuditDataset) -> None:
    sizes = _independent(dataset, dataset.scored)
    if rare := [name for name, size in zip(dataset.classes, sizes, strict=True) if size < FEWEST]:
        raise InputError(
            f"A repair refits every class, and needs {FEWEST} labelled examples of each, from "
            f"different groups. Add some of {listed(map(repr, rare))}."
        )


def nothing_to_repair(skipped: dict[str, str]) -> InputError:
    reasons = [f"{quoted(name)} cannot be repaired: {why}." for name, why in skipped.items()]
    return InputError(f"Concept {' Concept '.join(reasons[:5])}")


def _too_few(dataset: AuditDataset, sides: Sides) -> str:
    if sides.paired:
        pairs = len(np.unique(dataset.groups[sides.absent]))
        needed = f"a repair needs {FEWEST_PAIRS}. Add examples"
        return f"it has {counted(pairs, 'independent pair')}, and {needed}" * (pairs < FEWEST_PAIRS)
    remedy = f"and a repair needs {FEWEST} or more. Add some, or give the concept as an edit"
    sizes = _independent(dataset, dataset.scored)
    cells = np.array([_independent(dataset, rows) for rows in sides.versions])
    matter = sizes >= LARGE_CLASS * sizes.sum()
    if sides.values:  # a value may be rare in a class, so long as the class has others
        others = cells.sum(axis=0) - cells.max(axis=0)
        counts = {"beyond its commonest value": others}
    else:
        counts = {"without it": cells[0], "with it": cells[1]}
        matter |= cells[1] == cells[1].max()
    for side, own in counts.items():
        for few in np.flatnonzero(matter & (own < FEWEST)):
            has = counted(own[few], "independent example")
            return f"class {dataset.classes[few]!r} has {has} {side}, {remedy}"
    return ""


def _independent(dataset: AuditDataset, rows: Array) -> Array:
    """How many groups each class has among the rows."""
    pairs = np.unique(np.column_stack([classes_of(dataset)[rows], dataset.groups[rows]]), axis=0)
    return np.bincount(pairs[:, 0] + 1, minlength=len(dataset.classes) + 1)[1:]

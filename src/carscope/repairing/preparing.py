"""Completing a repair's plan: labels for concepts given as examples, folds and donors."""

from dataclasses import replace

import numpy as np
import pandas as pd

from carscope.concepts.sets import ConceptSet
from carscope.concepts.sides import Sides, comparison_table, each_comparison
from carscope.errors import InputError
from carscope.outputs.activations import Activations
from carscope.probes.car import CAR
from carscope.probes.fast.gram import Gram
from carscope.probes.fitting import out_of_fold
from carscope.repairing import class_weights
from carscope.repairing.cloning import weights_its_classes
from carscope.repairing.design import dealt
from carscope.repairing.donors import find_donors
from carscope.repairing.eligibility import require_every_class, why_too_few
from carscope.repairing.plan import Planned
from carscope.util.arrays import Array
from carscope.util.seeds import derive_seed
from carscope.util.wording import quoted

KNOWN = 0.9  # of the examples, below which a concept's region labels the rest


def prepared(planned: Planned, activations: Activations) -> Planned:
    """Skip the concepts that cannot be repaired, and draw the folds and donors for the rest."""
    require_every_class(planned.dataset)
    planned, terms = _labelled_by_regions(planned, activations), planned.terms
    if {*terms.concepts} <= {*planned.skipped}:
        skipped = {**terms.skipped, **planned.skipped}
        reasons = [f"{quoted(name)} cannot be repaired: {why}." for name, why in skipped.items()]
        raise InputError(f"Concept {' Concept '.join(reasons[:5])}")
    design, random = planned.design, np.random.default_rng(derive_seed(planned.seed, "repair"))
    folds = dealt(design, max(2, round(1 / terms.test_fraction)), random)
    edits = [sides for sides in design.paired if sides.concept in terms.user_edits]
    donors = {sides.concept: find_donors(planned.dataset, sides, random) for sides in edits}
    return _with_class_weights(replace(planned, folds=folds, donors=donors))


def _with_class_weights(planned: Planned) -> Planned:
    model, given = planned.model, (planned.design, planned.original)
    if not model.has_layers and weights_its_classes(model.original):
        return replace(planned, class_weights=class_weights.intended_weights(*given))
    if planned.terms.balance_classes != "auto" or not class_weights.seems_balanced(*given):
        return planned
    if not class_weights.needs_balance(*given):
        return replace(planned, notes=[class_weights.DROPPED])
    weights = 1 / planned.design.mixture.class_shares
    return replace(planned, class_weights=weights.tolist(), notes=[class_weights.KEPT])


def _labelled_by_regions(planned: Planned, activations: Activations) -> Planned:
    dataset, truth = planned.dataset, planned.truth.copy()
    comparisons, regions, skipped = [], [], {}
    for sides in each_comparison(planned.compared):
        name, known = sides.concept, truth[sides.concept].to_numpy(np.float64, copy=True)
        unknown = dataset.scored[np.isnan(known[dataset.scored])]
        is_open = len(unknown) > (1 - KNOWN) * len(dataset.scored)
        is_open &= not (sides.paired or sides.values)
        if is_open and activations.by_layer:
            drawn = planned.draws[name]
            scores = {n: region_correct(activations, n, drawn).mean() for n in activations.by_layer}
            layer = max(scores, key=scores.__getitem__)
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
        if reason := skipped.get(name) or why_too_few(dataset, sides):
            skipped[name] = reason
    table = pd.DataFrame(regions, columns=["concept", "layer", "accuracy", "examples"])
    skipped = {name: why for name, why in skipped.items() if name in planned.terms.concepts}
    compared = comparison_table(comparisons)
    return replace(planned, truth=truth, compared=compared, regions=table, skipped=skipped)


def region_correct(activations: Activations, layer: str, drawn: ConceptSet) -> Array:
    """Whether each member of the set is recognised by a region that has not seen it."""
    gram = Gram(activations.view(layer, drawn.rows))
    return (out_of_fold(CAR(C=10), gram, drawn) == drawn.has_concept).astype(np.float64)

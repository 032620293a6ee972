"""A concept's effect within pairs of examples that differ only in it."""

from dataclasses import replace

import numpy as np

from carscope.concepts.sides import Sides
from carscope.effects.effect import Effect, Evidence, Outputs
from carscope.effects.estimates import Estimate, unseen_variance
from carscope.stats.estimates import share_interval
from carscope.util.arrays import Array


def within_pairs(outputs: Outputs, sides: Sides) -> Effect:
    before, after = outputs.logits(sides.absent), outputs.logits(sides.present)
    measured = between_logits(outputs, before, after, np.stack([sides.present, sides.absent]))
    correct = np.stack([*map(outputs.correct, sides.versions, sides.labelled_by)])
    labelled = correct[:, np.isfinite(correct).all(axis=0)]
    return replace(measured, accuracy=tuple(labelled.mean(axis=1))) if labelled.size else measured


def mean_change(outputs: Outputs, changes: Array, groups: Array) -> Estimate:
    unseen = unseen_variance(outputs.typical_jump, 1 / len(changes))
    if outputs.are_hard:  # few groups' shares are skewed, so allow for one more group as well
        unseen = unseen + changes.var(axis=0) * (1 / len(np.unique(groups)) - 1 / len(changes)) ** 2
    return Estimate.of_mean(changes, groups, outputs.level, unseen)


def between_logits(outputs: Outputs, before: Array, after: Array, pairs: Array) -> Effect:
    """``pairs`` holds the rows that the logits with the concept, and without, came from."""
    kind, groups = outputs.model.kind, outputs.dataset.groups[pairs[1]]
    changes = kind.responses(after) - kind.responses(before)
    flips = kind.flips(before, after, outputs.spread).astype(np.float64)
    return Effect(
        Evidence.EDITS,
        mean_change(outputs, changes, groups),
        kind.responses(before).mean(axis=0),
        kind.predictions(after).mean(axis=0) - kind.predictions(before).mean(axis=0),
        len(changes),
        pairs,
        (float(flips.mean()), *share_interval(flips, groups, 1 - outputs.level)),
        flips=(flips, groups),
    )

"""The effect of a concept with several values: how far apart they put the output.

Every difference between two values gets an interval, and Bonferroni's rule makes them all hold at
once. The spread is the largest difference, so it lies between their largest limits.
"""

from collections.abc import Callable
from dataclasses import replace
from itertools import combinations

import numpy as np

from carscope.concepts.sides import Sides
from carscope.effects.effect import ByValue, Effect, Outputs
from carscope.effects.estimates import Estimate
from carscope.effects.pairs import mean_change, within_pairs
from carscope.util.arrays import Array
from carscope.util.wording import listed, quoted


def spread_by_edits(outputs: Outputs, sides: Sides) -> Effect:
    names, versions, kind = [*sides.values], sides.versions, outputs.model.kind
    responses = np.stack([outputs.responses(rows) for rows in versions])
    groups, couples = outputs.dataset.groups[sides.absent], [*combinations(range(len(names)), 2)]
    jointly = replace(outputs, level=outputs.level / len(couples))
    differences = [mean_change(jointly, responses[j] - responses[i], groups) for i, j in couples]
    each, average = replace(outputs, level=outputs.level / len(names)), responses.mean(axis=0)
    effects = [mean_change(each, at_value - average, groups) for at_value in responses]
    by_value = ByValue(names, responses.mean(axis=1), effects)

    logits = [outputs.logits(rows) for rows in versions]
    first, second = max(
        couples, key=lambda two: kind.flips(logits[two[0]], logits[two[1]], outputs.spread).mean()
    )
    flipping = within_pairs(jointly, sides.between(names[first], names[second]))
    predicted = np.stack([kind.predictions(at_value).mean(axis=0) for at_value in logits])
    widest = within_pairs(outputs, sides.between(*by_value.ends(by_value.widest)))
    spread = _as_spread(widest, differences, by_value, predicted)
    return replace(spread, flipped=flipping.flipped, accuracy=flipping.accuracy)


def observed_spread(
    outputs: Outputs, sides: Sides, measure: Callable[[Outputs, Sides], Effect]
) -> Effect:
    """``measure`` compares one value with the first, on whose examples every mean then rests."""
    first, *others = sides.values
    count = len(sides.values)
    jointly = replace(outputs, level=outputs.level / (count * (count - 1) / 2))
    measured = {value: measure(jointly, sides.between(first, value)) for value in others}
    fair = {value: effect for value, effect in measured.items() if not effect.obstacle} or measured
    start = next(iter(fair.values())).without
    shifts = np.stack([0 * start, *(effect.estimate.effect for effect in fair.values())])
    halves = np.stack([0 * start, *(effect.estimate.half for effect in fair.values())])
    # The values share the first one's error, which their differences cancel. Ignoring that is safe.
    differences = [effect.estimate for effect in fair.values()] + [
        Estimate.within(shifts[j] - shifts[i], np.hypot(halves[i], halves[j]), jointly.level)
        for i, j in combinations(range(1, len(shifts)), 2)
    ]
    effects = [
        Estimate.within(weights @ shifts, np.sqrt(weights**2 @ halves**2), jointly.level)
        for weights in np.eye(len(shifts)) - 1 / len(shifts)
    ]
    if outputs.model.kind.has_classes:
        effects = [effect.within_one() for effect in effects]
    by_value = ByValue([first, *fair], start + shifts, effects)
    predicted = np.stack([0 * start, *(effect.net_flipped for effect in fair.values())])
    widest = max(fair.values(), key=lambda effect: abs(effect.estimate.effect).max())
    gap = next((effect.gap for effect in fair.values() if effect.gap), "")
    assumed = widest.assumed
    if apart := [value for value in measured if value not in fair]:
        gap = f"{listed(map(quoted, apart))} could not be compared with {quoted(first)}"
        assumed += f" The spread leaves some out: {gap}."
    fewest, most = np.max([effect.flipped[1:] for effect in fair.values()], axis=0)
    return replace(
        _as_spread(widest, differences, by_value, predicted),
        examples=sum(map(len, sides.versions)),
        flipped=(np.nan, fewest, most),
        accuracy=max(fair.values(), key=lambda effect: effect.flipped[1]).accuracy,
        gap=gap,
        assumed=assumed,
        other=None,
        spans_both=False,
    )


def _as_spread(
    widest: Effect, differences: list[Estimate], by_value: ByValue, predicted: Array
) -> Effect:
    estimate = Estimate(
        np.ptp(by_value.means, axis=0),
        np.max([difference.least for difference in differences], axis=0),
        np.max([difference.most for difference in differences], axis=0),
        np.minimum(
            np.min([difference.p_value for difference in differences], axis=0) * len(differences), 1
        ),
        freedom=widest.estimate.freedom,
    )
    classes = np.arange(by_value.means.shape[1])
    lowest, highest = by_value.means.argmin(axis=0), by_value.means.argmax(axis=0)
    return replace(
        widest,
        estimate=estimate,
        without=by_value.means.min(axis=0),
        net_flipped=predicted[highest, classes] - predicted[lowest, classes],
        by_value=by_value,
    )

"""How much smaller a repair made a concept's effect, with an interval."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.stats import norm

from carscope.effects.estimates import Estimate
from carscope.util.arrays import Array

# The concept's effect on each column of some values, which have a line for each row.
EffectOn = Callable[[Array], Estimate]


class Reduction(NamedTuple):
    reduction: float
    reduction_low: float
    reduction_high: float


def from_intervals(before: pd.DataFrame, after: pd.DataFrame) -> Reduction:
    """Compare a concept's rows in two tables of effects. The interval holds if theirs do."""

    def sizes(effects: Any) -> tuple[float, float, float]:
        low, high = effects["effect_low"], effects["effect_high"]
        least = np.maximum(np.maximum(low, -high), 0)
        return effects["effect"].abs().max(), least.max(), np.maximum(high, -low).max()

    old, new = sizes(before), sizes(after)
    return Reduction(old[0] - new[0], old[1] - new[2], old[2] - new[1])


def on_same_examples(effect_on: EffectOn, level: float, before: Array, after: Array) -> Reduction:
    """Compare two models' probabilities. Their errors are alike, so the interval is narrow.

    The largest effect that is left may be on any class, and in either direction. The lower limit
    is the least over all of those, which needs no correction. The upper one does.
    """
    old = effect_on(before).effect
    label = int(np.argmax(abs(old)))
    used = np.sign(old[label]) * before[:, [label]]
    fall = effect_on(np.hstack([used - after, used + after]))
    widened = fall.half * norm.isf(level / 2 / len(fall.half)) / norm.isf(level / 2)
    return Reduction(fall.effect.min(), fall.low.min(), (fall.effect + widened).min())

"""From a concept's measured effect to "used", "not_used" or "cannot_tell"."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.stats import norm

from carscope.effects.effect import Basis, Effect, Evidence
from carscope.stats.estimates import p_share_above, q_values_of
from carscope.util.arrays import Array
from carscope.util.wording import listed

USED, NOT_USED, CANNOT_TELL = "used", "not_used", "cannot_tell"
RARE = 0.1  # a class's mean probability
FEW_GROUPS = 5  # degrees of freedom, below which more examples would help little
MOST_CLASSES = 100  # past this, a class with no examples and no effect gets no row


@dataclass(frozen=True)
class Standard:
    """What an effect must reach to count."""

    bounds: Array  # by class
    flipped: float
    level: float
    has_classes: bool


@dataclass(frozen=True)
class Judgement:
    verdict: str
    basis: Basis
    reason: str
    label: int  # the class that shows it best
    by_class: Array  # each one's own verdict
    q_values: Array  # by class
    needed: float = np.nan  # examples, or pairs, that would settle it


def judge(effects: Sequence[Effect], standards: Sequence[Standard]) -> list[Judgement]:
    """Give each effect its verdict, at one false discovery rate over all of them and their classes.

    Audits, scans and repairs all decide by this.
    """
    p_values = np.array(
        [(e.estimate.p_value * e.choices / e.share_of_level).clip(max=1) for e in effects]
    )
    families = np.repeat(np.arange(len(effects)), p_values.shape[1])
    q_values = q_values_of(p_values.ravel(), families).reshape(p_values.shape)
    return [*map(_judgement, effects, q_values, standards)]


def p_past_bound(effect: Effect, standard: Standard) -> float:
    """Test that an edit's effect on its one class is past the bound, or its flips are past theirs.

    A verdict needs only an effect that differs from 0 and is estimated to be large. A scan asks
    this harder question as well, before it calls a finding confirmed.
    """
    if effect.flips is None:
        return 1.0
    # Both tails, as the direction is read off these same examples.
    tails = sum(effect.estimate.p_beyond(side * standard.bounds)[0] for side in (1, -1))
    either = 2 * min(effect.choices * tails, p_share_above(*effect.flips, standard.flipped))
    return min(1.0, either / effect.share_of_level)


def _judgement(effect: Effect, q_values: Array, standard: Standard) -> Judgement:
    estimate, bounds = effect.estimate, standard.bounds
    size, significant = abs(estimate.effect), q_values <= standard.level
    if effect.spans_both and effect.other:
        size = np.minimum(size, abs(effect.other.effect))
    large, small = significant & (size >= bounds), estimate.most < bounds
    by_class = np.select([large, small & (not effect.gap)], [USED, NOT_USED], CANNOT_TELL)
    if effect.obstacle:
        by_class[:] = CANNOT_TELL
    # With two classes, one rises as much as the other falls. Name a rare one, or that which rises.
    preferred = np.sign(estimate.effect) + 3 * ((effect.without < RARE) & (bounds < RARE / 5))
    weight = abs(estimate.effect) / bounds * (1 + 1e-6 * preferred * standard.has_classes)
    if effect.by_value:  # a spread has no sign
        weight[effect.by_value.widest] += 1e-6 * weight.max() + 1e-12
    label = int(np.argmax(np.where(large if large.any() else ~small | small.all(), weight, -1)))

    def conclude(verdict: str, basis: Basis, reason: str, needed: float = np.nan) -> Judgement:
        return Judgement(verdict, basis, reason, label, by_class, q_values, needed)

    share, fewest, most = effect.flipped
    edited = effect.evidence is not Evidence.OBSERVED
    verb = "flips" if standard.has_classes else "moves, by half a standard deviation,"
    flips = f"{verb} {f'{share:.0%}' if edited else f'at least {fewest:.0%}'} of the predictions"
    if effect.obstacle:
        return conclude(CANNOT_TELL, *effect.obstacle)
    if large.any() and effect.by_proxy:
        through = f": {listed(effect.columns)}" if effect.columns else ""
        reason = f"the concept is not an input of the model, and acts through proxies{through}"
        return conclude(USED, Basis.PROXIES, reason)
    if large.any():
        return conclude(USED, Basis.EFFECT, "the effect is significant, and large enough to count")
    if fewest >= standard.flipped and not effect.spans_both:
        reason = f"it {flips}, though in no one direction"
        if np.isfinite(effect.accuracy).all():
            reason += ", and takes accuracy from {:.0%} to {:.0%}".format(*effect.accuracy)
        return conclude(USED, Basis.FLIPS, reason)
    if effect.spans_both and effect.other and not small.all():
        readings = sorted(abs(reading.effect[label]) for reading in (estimate, effect.other))
        opposed = estimate.effect[label] * effect.other.effect[label] < 0
        if readings[1] >= bounds[label] and (readings[0] < bounds[label] or opposed):
            reason = "the answer depends on whether the concept causes the label; set causes_label"
            return conclude(CANNOT_TELL, Basis.LABEL_ROLE, reason)
    if not small.all() or most >= standard.flipped:
        if estimate.freedom < min(FEW_GROUPS, effect.examples / 20):
            reason = "the examples come from too few groups, or most of them from one"
            return conclude(CANNOT_TELL, Basis.FEW_GROUPS, reason)
        needed = _needed(effect, standard, len(q_values))
        unit = "pairs" if edited else "examples"
        reason = f"{effect.examples:,} {unit} are too few; about {needed:,.0f} would settle it"
        return conclude(CANNOT_TELL, Basis.TOO_FEW, reason, needed)
    if effect.gap:
        return conclude(CANNOT_TELL, Basis.OVERLAP, effect.gap)
    if not edited and fewest >= bounds.min():
        reason = f"no class changes much, but it {flips}; an edit would say how many"
        return conclude(CANNOT_TELL, Basis.NO_DIRECTION, reason)
    also = f", though it {flips}" if share >= 0.005 else ""
    if significant[label]:
        return conclude(NOT_USED, Basis.SMALL, f"the effect is real but small{also}")
    return conclude(NOT_USED, Basis.NONE, f"the whole interval is below the smallest effect{also}")


def _needed(effect: Effect, standard: Standard, classes: int) -> float:
    """Enough for the intervals to clear their bounds, if the estimates stay where they are."""
    estimate, bounds = effect.estimate, standard.bounds
    size = abs(estimate.effect)
    half, under = estimate.most - size, size < bounds
    # A large effect must also pass the correction for testing every class.
    stricter = norm.isf(standard.level / 2 / classes) / norm.isf(standard.level / 2)
    shrinking = np.where(
        under,
        half / np.maximum(bounds - size, bounds / 10),
        stricter * half / np.maximum(size, bounds),
    )
    share, fewest, most = effect.flipped
    share = fewest if np.isnan(share) else share
    reach = share - fewest if share >= standard.flipped else most - share
    by_flips = reach / max(abs(standard.flipped - share), 0.01) * (most >= standard.flipped)
    # One reason is enough to call it used, and to clear it takes all.
    for_use = [*shrinking[~under], *[by_flips] * bool(share >= standard.flipped)]
    factor = min(for_use) if for_use else max(shrinking.max(), by_flips)
    count = effect.examples * max(factor**2, 1.5)
    step = 10 ** np.floor(np.log10(count)) / 2
    return float(np.ceil(count / step) * step)

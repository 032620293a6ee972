"""From a concept's measured effect to "used", "not_used" or "cannot_tell"."""

from dataclasses import dataclass

import numpy as np
from scipy.stats import norm

from carscope.effects.effect import Basis, Evidence, Measurement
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
    needed: float = np.nan  # examples, or pairs, that would settle it


def judge(found: Measurement, q_values: Array, standard: Standard) -> Judgement:
    estimate, bounds = found.estimate, standard.bounds
    size, significant = abs(estimate.effect), q_values <= standard.level
    if found.spans_both and found.other:
        size = np.minimum(size, abs(found.other.effect))
    large, small = significant & (size >= bounds), estimate.most < bounds
    by_class = np.select([large, small & (not found.gap)], [USED, NOT_USED], CANNOT_TELL)
    if found.obstacle:
        by_class[:] = CANNOT_TELL
    # With two classes, one rises as much as the other falls. Name a rare one, or that which rises.
    preferred = np.sign(estimate.effect) + 3 * ((found.without < RARE) & (bounds < RARE / 5))
    weight = abs(estimate.effect) / bounds * (1 + 1e-6 * preferred * standard.has_classes)
    if found.by_value:  # a spread has no sign
        weight[found.by_value.widest] += 1e-6 * weight.max() + 1e-12
    label = int(np.argmax(np.where(large if large.any() else ~small | small.all(), weight, -1)))

    def conclude(verdict: str, basis: Basis, reason: str, needed: float = np.nan) -> Judgement:
        return Judgement(verdict, basis, reason, label, by_class, needed)

    share, fewest, most = found.flipped
    edited = found.evidence is Evidence.EDITS
    verb = "flips" if standard.has_classes else "moves, by half a standard deviation,"
    flips = f"{verb} {f'{share:.0%}' if edited else f'at least {fewest:.0%}'} of the predictions"
    if found.obstacle:
        return conclude(CANNOT_TELL, *found.obstacle)
    if large.any() and found.by_proxy:
        through = f": {listed(found.columns)}" if found.columns else ""
        reason = f"the concept is not an input of the model, and acts through proxies{through}"
        return conclude(USED, Basis.PROXIES, reason)
    if large.any():
        return conclude(USED, Basis.EFFECT, "the effect is significant, and large enough to count")
    if fewest >= standard.flipped and not found.spans_both:
        reason = f"it {flips}, though in no one direction"
        if np.isfinite(found.accuracy).all():
            reason += ", and takes accuracy from {:.0%} to {:.0%}".format(*found.accuracy)
        return conclude(USED, Basis.FLIPS, reason)
    if found.spans_both and found.other and not small.all():
        readings = sorted(abs(own.effect[label]) for own in (estimate, found.other))
        opposed = estimate.effect[label] * found.other.effect[label] < 0
        if readings[1] >= bounds[label] and (readings[0] < bounds[label] or opposed):
            reason = "the answer depends on whether the concept causes the label; set causes_label"
            return conclude(CANNOT_TELL, Basis.LABEL_ROLE, reason)
    if not small.all() or most >= standard.flipped:
        if estimate.freedom < min(FEW_GROUPS, found.examples / 20):
            reason = "the examples come from too few groups, or most of them from one"
            return conclude(CANNOT_TELL, Basis.FEW_GROUPS, reason)
        needed = _needed(found, standard, len(q_values))
        unit = "pairs" if edited else "examples"
        reason = f"{found.examples:,} {unit} are too few; about {needed:,.0f} would settle it"
        return conclude(CANNOT_TELL, Basis.TOO_FEW, reason, needed)
    if found.gap:
        return conclude(CANNOT_TELL, Basis.OVERLAP, found.gap)
    if not edited and fewest >= bounds.min():
        reason = f"no class changes much, but it {flips}; an edit would say how many"
        return conclude(CANNOT_TELL, Basis.NO_DIRECTION, reason)
    also = f", though it {flips}" if share >= 0.005 else ""
    if significant[label]:
        return conclude(NOT_USED, Basis.SMALL, f"the effect is real but small{also}")
    return conclude(NOT_USED, Basis.NONE, f"the whole interval is below the smallest effect{also}")


def _needed(found: Measurement, standard: Standard, classes: int) -> float:
    """Enough for the intervals to clear their bounds, if the estimates stay where they are."""
    estimate, bounds = found.estimate, standard.bounds
    size = abs(estimate.effect)
    half, under = estimate.most - size, size < bounds
    # A large effect must also pass the correction for testing every class.
    stricter = norm.isf(standard.level / 2 / classes) / norm.isf(standard.level / 2)
    shrinking = np.where(
        under,
        half / np.maximum(bounds - size, bounds / 10),
        stricter * half / np.maximum(size, bounds),
    )
    share, fewest, most = found.flipped
    share = fewest if np.isnan(share) else share
    reach = share - fewest if share >= standard.flipped else most - share
    by_flips = reach / max(abs(standard.flipped - share), 0.01) * (most >= standard.flipped)
    # One reason is enough to call it used, and to clear it takes all.
    for_use = [*shrinking[~under], *[by_flips] * bool(share >= standard.flipped)]
    factor = min(for_use) if for_use else max(shrinking.max(), by_flips)
    count = found.examples * max(factor**2, 1.5)
    step = 10 ** np.floor(np.log10(count)) / 2
    return float(np.ceil(count / step) * step)

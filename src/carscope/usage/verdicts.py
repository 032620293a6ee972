"""From effects to "used", "not_used" or "cannot_tell"."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from carscope.usage.effects import Estimate
from carscope.util.arrays import Array

USED, NOT_USED, CANNOT_TELL = "used", "not_used", "cannot_tell"
FIGURES = ["layer", "label", "effect", "effect_low", "effect_high", "q_value"]


@dataclass(frozen=True)
class Checks:
    """What is known of one concept besides its effects at the layers."""

    bounds: Array  # the smallest effect that counts, for each class
    obstacle: str
    output: Estimate  # from the outputs alone
    diffuse: str  # how the outputs change, if they do while no class's mean does
    doubted: Array  # by class: most of the effect belongs to the contrast's companion


def judge(
    found: Estimate, q_values: Array, level: float, checks: Checks, bypassed: bool
) -> tuple[Array, Array]:
    """A verdict and a reason for each class, at one layer."""
    bounds, output = checks.bounds, checks.output
    large = (q_values <= level) & (abs(found.effect) >= bounds)
    small = _within(found, bounds)
    shows = (output.p_value <= level) & (abs(output.effect) >= bounds)
    towards = np.where(found.effect > 0, output.high, -output.low)
    rules = [
        (np.full(len(bounds), bool(checks.obstacle)), CANNOT_TELL, checks.obstacle),
        (
            large & (towards < bounds / 2),
            CANNOT_TELL,
            "the move changes the output, but the concept's own examples do not",
        ),
        (
            large & checks.doubted,
            CANNOT_TELL,
            "the effect follows something that goes with the concept; audit that, or give pairs",
        ),
        (large, USED, "the effect is significant, and large enough to count"),
        (
            small & bypassed,
            CANNOT_TELL,
            "there is no effect through this layer, but other paths go round it",
        ),
        (
            small & shows,
            CANNOT_TELL,
            "the move has no effect here, but the concept's own examples change the output",
        ),
        (small, NOT_USED, "the whole interval is below the smallest effect"),
        (
            abs(found.effect) >= bounds,
            CANNOT_TELL,
            "the effect may be chance; more examples or groups would tell",
        ),
    ]
    applies, verdicts, reasons = zip(*rules, strict=True)
    unsure = "the interval reaches past the smallest effect; more examples or groups would tell"
    return np.select(applies, verdicts, CANNOT_TELL), np.select(applies, reasons, unsure)


def overall(cells: pd.DataFrame, checks: Checks) -> dict[str, Any]:
    """One concept's verdict for the model as a whole, with the effect that shows it best.

    ``cells`` has a row for each layer and class, shallowest first.
    """
    whole = cells[~cells["bypassed"]]
    used = cells[cells["verdict"] == USED]
    clear = cells.groupby("layer", sort=False).filter(lambda at: (at["verdict"] == NOT_USED).all())
    if len(used):
        verdict, rows = USED, used[~used["bypassed"]] if not used["bypassed"].all() else used
    elif len(clear) and not checks.diffuse:
        verdict, rows = NOT_USED, clear
    else:
        verdict, rows = CANNOT_TELL, whole if len(whole) else cells
        unsure = rows[rows["verdict"] == CANNOT_TELL]
        rows = unsure if len(unsure) else rows
    # The deepest layer leaves the least of the model to misread a move.
    rows = rows[rows["layer"] == rows["layer"].iloc[-1]]
    # With two classes, one rises as much as the other falls. Name the one that rises.
    best = rows.iloc[int(np.argmax(rows["effect"].abs() * (1 + 1e-3 * np.sign(rows["effect"]))))]
    reason = (verdict == CANNOT_TELL and (checks.obstacle or checks.diffuse)) or best["reason"]
    return {"verdict": verdict, "reason": reason, **best[FIGURES]}


def diffuse_change(
    output: Estimate, pair_changes: Array | None, bounds: Array, exclusive: bool
) -> str:
    """Means by class can all be small while the predictions change a great deal."""
    surely = np.maximum(np.maximum(output.low, -output.high), 0)
    if (abs(output.effect) >= bounds).any():
        return ""
    if exclusive and surely.sum() / 2 >= 2 * bounds[0]:
        return "no one class changes much, but many change a little"
    if pair_changes is not None:
        sizes = abs(pair_changes).sum(axis=1, keepdims=True) / 2 if exclusive else abs(pair_changes)
        if (sizes.mean(axis=0) >= 2 * bounds[: sizes.shape[1]]).any():
            return "the concept changes single examples' outputs, in ways that cancel on average"
    return ""


def _within(found: Estimate, bounds: Array) -> Array:
    return (found.low > -bounds) & (found.high < bounds)

"""From the verdicts before and after a repair, to what may be claimed for each concept."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import pandas as pd

from carscope.effects.judging import CANNOT_TELL, NOT_USED, USED
from carscope.repairing.reduction import Reduction
from carscope.repairing.trials import BY_ITS_COLUMN
from carscope.util.wording import effect_phrase

REMOVED, REDUCED, NOT_NEEDED, FAILED = "removed", "reduced", "not_needed", "failed"
SKIPPED = "skipped"  # only of a concept
MET, NOT_MET = "met", "not_met"
AS_GIVEN = ""  # the trial on the concept's own comparison


class Check(NamedTuple):
    concept: str  # or what else it is about
    demand: str
    outcome: str  # MET, NOT_MET or CANNOT_TELL
    detail: str
    is_cost: bool = False


class Trial(NamedTuple):
    before: Any  # the concept's row in a table of verdicts
    after: Any
    reduction: Reduction


def concept_checks(
    name: str, trials: Mapping[str, Trial], accuracy: float, bound: float
) -> list[Check]:
    """Check each trial. ``accuracy`` is that of any region that labelled the examples, or 1."""
    checks = []
    for trial, (before, row, _) in trials.items():
        effect = f"its effect is {effect_phrase(row)}"
        if row["verdict"] == USED:
            result = NOT_MET, f"it is still used: {effect_phrase(row)}"
        elif row["verdict"] == CANNOT_TELL:
            result = CANNOT_TELL, f"that is not proved: {effect}, and {row['reason']}"
        elif trial == AS_GIVEN and accuracy < 1 and _could_hide(before, row, accuracy) >= bound:
            weak = f"its region recognises only {accuracy:.1%} of its examples"
            remedy = "give it as a mask or an edit"
            result = CANNOT_TELL, f"{weak}, which could hide an effect; {remedy}"
        else:
            result = MET, effect
        checks.append(Check(name, f"must be not used {trial}".strip(), *result))
    return checks


def _could_hide(before: Any, after: Any, accuracy: float) -> float:
    """The most that the effect may be, if the examples that a region mislabels keep all of it."""
    kept = max(2 * accuracy - 1, 1e-9)  # of an effect, when both sides are that often right
    seen = max(abs(after["effect_low"]), abs(after["effect_high"]))
    return float(seen + (1 - kept) * abs(before["effect"]) / kept)


def concept_outcome(trials: Mapping[str, Trial], checks: list[Check]) -> dict[str, Any]:
    """Give a concept's outcome, and its least reduction in a trial where it was or is used."""
    used = {
        name: trial.reduction
        for name, trial in trials.items()
        if USED in (trial.before["verdict"], trial.after["verdict"])
    }
    # Setting a column shows its effect, where observing it may leave that open.
    if BY_ITS_COLUMN in used and trials[AS_GIVEN].after["verdict"] != USED:
        used.pop(AS_GIVEN, None)
    test = min(used, key=lambda name: used[name].reduction_low, default=AS_GIVEN)
    least = trials[test].reduction
    if all(check.outcome == MET for check in checks):
        unused = all(trial.before["verdict"] == NOT_USED for trial in trials.values())
        outcome = NOT_NEEDED if unused else REMOVED
    else:
        outcome = REDUCED if least.reduction_low > 0 else FAILED
    return {"outcome": outcome, **least._asdict(), "test": test}


def overall(by_concept: pd.Series, harmless: bool, changed: bool) -> str:
    outcomes = {*by_concept}
    if not harmless:
        return FAILED
    if outcomes <= {REMOVED, NOT_NEEDED}:
        return REMOVED if changed else NOT_NEEDED
    return REDUCED if outcomes & {REMOVED, REDUCED} else FAILED

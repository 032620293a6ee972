"""What a study returns."""

from dataclasses import dataclass, field

import pandas as pd

from carscope.util.arrays import Array
from carscope.util.names import escape

MOST_METRICS = 500


@dataclass(frozen=True)
class Findings:
    tables: dict[str, pd.DataFrame]
    metrics: dict[str, float]  # NaN where undefined; those are not recorded
    arrays: dict[str, Array] = field(default_factory=dict)  # for the report's pictures
    notes: list[str] = field(default_factory=list)  # with no tables, why the study does not apply


NOT_TRAINED_HERE = "it trains a new network, which needs a built-in case's training data"


def not_run(study: str, reason: str) -> Findings:
    return Findings({}, {}, notes=[f"The {study} study did not run, as {reason}."])


def effect_metrics(effects: pd.DataFrame, verdicts: pd.DataFrame | None = None) -> dict[str, float]:
    """Name effects by concept, any layer, and class. Of too many, keep those of ``verdicts``."""
    place = [column for column in ("concept", "layer") if column in effects]
    if verdicts is not None and len(effects) > MOST_METRICS:
        effects = verdicts
    return {
        "/".join(["concept", *map(escape, names), "effect", escape(label)]): effect
        for *names, label, effect in effects[[*place, "label", "effect"]].itertuples(index=False)
    }

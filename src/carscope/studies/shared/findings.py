"""What a study returns."""

from dataclasses import dataclass, field

import pandas as pd

from carscope.util.arrays import Array


@dataclass(frozen=True)
class Findings:
    tables: dict[str, pd.DataFrame]
    metrics: dict[str, float]  # NaN where undefined; those are not recorded
    arrays: dict[str, Array] = field(default_factory=dict)  # for the report's pictures
    notes: list[str] = field(default_factory=list)  # with no tables, why the study does not apply


NOT_TRAINED_HERE = "it trains a new network, which needs a built-in case's training data"


def not_run(study: str, reason: str) -> Findings:
    return Findings({}, {}, notes=[f"The {study} study did not run, as {reason}."])

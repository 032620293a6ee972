"""One pass of a heavy model, which the studies that explain the verdicts share between them."""

from dataclasses import dataclass

import pandas as pd

from carscope.effects.judging import USED

ATTRIBUTION, TCAV, CONTROLS, PATCHING = 0.4, 0.25, 0.2, 0.15  # shares
FEWEST_INPUTS = 600  # a smaller pass is too short to be worth saving


@dataclass(frozen=True)
class Allowance:
    """Its unit is one input run forward. A backward pass counts as one more."""

    inputs: int
    concepts: tuple[str, ...]  # those that the verdicts single out, the largest effect first
    classes: tuple[str, ...]  # that their verdicts name

    @classmethod
    def after(cls, verdicts: pd.DataFrame, effects: pd.DataFrame, inputs: int) -> "Allowance":
        """Single out the concepts that are used, or else the one that comes nearest."""
        bounds = verdicts[["concept", "label"]].merge(effects, "left")["bound"]
        sizes = verdicts["effect"].abs() / bounds
        ranked = verdicts.loc[sizes.sort_values(ascending=False, kind="stable").index]
        used = ranked[ranked["verdict"] == USED]
        chosen = used if len(used) else ranked.head(1)
        return cls(max(inputs, FEWEST_INPUTS), (*chosen["concept"],), (*chosen["label"].unique(),))

    def affords(self, share: float, cost: float) -> int:
        """Count the examples that this share pays for, at ``cost`` each."""
        return int(share * self.inputs / cost)

    def class_rank(self, name: str) -> int:
        return (*self.classes, name).index(name)


def saving_note(what: str) -> str:
    return f"To save time, {what}. thorough=true keeps everything."

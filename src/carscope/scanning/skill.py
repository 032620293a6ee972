"""Columns that hold most of a model's skill, as one that leaks the label does.

Boosted trees imitate the model from its inputs, with a column and without. So other columns may
stand in for it, and the model itself is not run.
"""

import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingRegressor

from carscope.scanning.candidates import Kind
from carscope.scanning.column_roles import ORDINARY
from carscope.scanning.contrasts import Column, has_single_values
from carscope.scanning.roles import Grounds, suspect
from carscope.scanning.subject import Scanned
from carscope.scanning.testing import Tested
from carscope.stats.estimates import pearson
from carscope.util.arrays import Array

TRIED, FEWEST_COLUMNS = 3, 3
MOST, MUCH = 0.5, 0.15  # of the skill; of the label's variance


def leaks(scanned: Scanned, table: pd.DataFrame, findings: list[Tested]) -> dict[Tested, Grounds]:
    """Object to any of the largest findings whose column holds most of the skill."""
    names = [name for name in table if has_single_values(table[name])]
    ordinary = [
        test
        for test in findings
        if test.lead.candidate.kind is Kind.COLUMN and test.lead.candidate.grounds == ORDINARY
    ]
    if len(names) < FEWEST_COLUMNS or not (ordinary and scanned.labelled.any()):
        return {}
    codes, reasons = np.column_stack([Column(table[name]).codes for name in names]), {}
    for test in sorted(ordinary, key=lambda test: -test.lead.size)[:TRIED]:
        assert test.lead.candidate.recipe
        arguments, label = test.lead.candidate.recipe.arguments, test.lead.label
        moved = arguments["name"] if isinstance(arguments["name"], list) else [arguments["name"]]
        rest = [name not in [*moved, *arguments.get("along", ())] for name in names]
        whole = _skill(scanned, codes, label)
        without = _skill(scanned, codes[:, rest], label) if any(rest) else 0
        if whole - without >= max(MOST * whole, MUCH):
            reasons[test] = suspect(
                f"It holds most of the model's skill: the columns explain {whole:.0%} of the "
                f"label's variance with it, and {without:.0%} without. Is it known at prediction "
                "time?"
            )
    return reasons


def _skill(scanned: Scanned, codes: Array, label: int) -> float:
    """The share of the label's variance that a cross-fitted imitation explains."""
    imitated = np.empty(len(scanned))
    for fitted, other in [halves := (scanned.proposing, scanned.testing), halves[::-1]]:
        trees = HistGradientBoostingRegressor(max_iter=50, min_samples_leaf=10, random_state=0)
        imitated[other] = trees.fit(codes[fitted], scanned.responses[fitted, label]).predict(
            codes[other]
        )
    known = scanned.labelled
    return max(np.nan_to_num(pearson(imitated[known], scanned.labels[known, label])), 0) ** 2

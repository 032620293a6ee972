"""A classifier's accuracy in each class, with a concept and without it."""

import numpy as np
import pandas as pd

from carscope.concepts.sides import Sides
from carscope.effects.effect import Outputs
from carscope.stats.estimates import share_interval

KEYS = ["concept", "label", "has_concept", "value"]
COLUMNS = [*KEYS, "examples", "accuracy", "accuracy_low", "accuracy_high"]


def group_accuracy(outputs: Outputs, comparisons: list[Sides]) -> pd.DataFrame:
    """An edited example is taken to keep its label."""
    dataset, records = outputs.dataset, []
    for sides in comparisons if outputs.model.kind.exclusive else []:
        keys = [(True, value) for value in sides.values] or [(False, ""), (True, "")]
        for key, rows, originals in zip(keys, sides.versions, sides.labelled_by, strict=True):
            known = np.isfinite(dataset.labels[originals]).all(axis=1)
            rows, classes = rows[known], dataset.labels[originals[known]].argmax(axis=1)
            correct = outputs.correct(rows, originals[known]) if len(rows) else rows
            for label in np.unique(classes):
                in_class = classes == label
                limits = share_interval(
                    correct[in_class], dataset.groups[rows[in_class]], 1 - outputs.level
                )
                cell = sides.concept, dataset.classes[label], *key
                records.append((*cell, in_class.sum(), correct[in_class].mean(), *limits))
    return pd.DataFrame(records, columns=COLUMNS)


def side_by_side(before: pd.DataFrame, after: pd.DataFrame) -> pd.DataFrame:
    """Two such tables, as one with accuracy_before and accuracy_after."""
    first, second = (
        table.reindex(columns=COLUMNS, fill_value="").rename(
            columns={c: c.replace("accuracy", f"accuracy_{when}") for c in COLUMNS}
        )
        for when, table in (("before", before), ("after", after))
    )
    both = first.drop(columns="examples").merge(second, on=KEYS)
    both = both[[*KEYS, "examples", *both.columns.difference([*KEYS, "examples"], sort=False)]]
    order = [pd.factorize(both[key])[0] for key in ("label", "concept")]
    return both.iloc[np.lexsort([both["has_concept"], *order])].reset_index(drop=True)

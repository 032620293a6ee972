"""Which columns of a table carry a difference in the output, and whether they are proxies."""

import numpy as np
import pandas as pd
from sklearn.linear_model import Ridge
from sklearn.tree import DecisionTreeClassifier
from torch import nn

from carscope.effects.effect import Outputs
from carscope.pytorch.batch import Inputs, tensor_bytes
from carscope.util.arrays import Array, as_numpy

WIDEST, MOST_NAMED, SAMPLE = 200, 4, 200  # columns; columns; rows
NOTABLE = 0.1  # of the difference
OWN = 0.97  # balanced accuracy, at which a short rule on the columns is the concept


def carrying_columns(
    outputs: Outputs, rows: Array, has_concept: Array, weights: Array, output: Array
) -> tuple[tuple[str, ...], bool]:
    """The columns that carry most, and whether they are proxies. ``weights`` give the difference.

    An additive model of the output splits it among the columns (Oaxaca and Blinder).
    """
    table = _table(outputs.network.module, outputs.dataset.inputs.take(rows))
    if table is None or table.empty:
        return (), False
    terms = {name: _terms(table[name]) for name in table}
    additive = Ridge().fit(np.column_stack([*terms.values()]), output)
    slopes = np.split(additive.coef_, np.cumsum([t.shape[1] for t in terms.values()])[:-1])
    parts = pd.Series(
        [weights @ t @ s for t, s in zip(terms.values(), slopes, strict=True)], [*terms]
    )
    difference = weights @ output
    parts = (parts * np.sign(difference)).nlargest(MOST_NAMED)
    named = tuple(map(str, parts.index[parts > NOTABLE * abs(difference)]))

    values = pd.get_dummies(table).to_numpy(np.float64, na_value=np.nan)
    rule = DecisionTreeClassifier(max_leaf_nodes=5, class_weight="balanced", random_state=0)
    right = rule.fit(values, has_concept).predict(values) == has_concept
    return named, bool((right[has_concept].mean() + right[~has_concept].mean()) / 2 < OWN)


def _table(model: nn.Module, inputs: Inputs) -> pd.DataFrame | None:
    """The columns that reach the model, if the examples are rows of a table."""
    first = inputs.sources[0]
    if first.raw and first.raw.table is not None and not first.features:  # it is preprocessed
        if len(first.raw.table.columns) > WIDEST:
            return None
        table = pd.DataFrame([inputs.raw(row) for row in range(len(inputs))]).reset_index(drop=True)
        sample = table.iloc[:: -(-len(table) // SAMPLE)]

        def seen(rows: pd.DataFrame) -> str | bytes:
            assert first.raw
            batch = first.raw.collate(rows.to_dict("records"))
            # A predictor is given every column, and only its output shows which it reads.
            return tensor_bytes(batch.run(model)) if batch.given else batch.digest()

        plain = seen(sample)
        # The model reads a column if its input changes when that column moves down a row.
        moved = {
            n: sample.drop(columns=n).join(sample[n].shift(1, fill_value=sample[n].iloc[-1]))
            for n in table
        }
        read = [name for name, rows in moved.items() if seen(rows) != plain]
        return table[read].infer_objects()
    example = inputs.batch([0]).tensors()
    is_row = len(example) == 1 and example[0].ndim == 2 and example[0].is_floating_point()
    if (
        not is_row
        or inputs.batch([0]).joined
        or first.kind not in ("", "table")
        or example[0].shape[1] > WIDEST
    ):
        return None
    values = np.empty((len(inputs), example[0].shape[1]))
    for rows, batch in inputs.batches(1024):
        values[rows] = as_numpy(batch.tensors()[0])
    return pd.DataFrame(
        values, columns=first.features or [f"column {n}" for n in range(values.shape[1])]
    )


def _terms(cells: pd.Series) -> Array:
    """A column as the terms of an additive model: its commonest values, or its rank and bands."""
    if not pd.api.types.is_numeric_dtype(cells) or cells.nunique() <= 5:
        text = cells.astype(str)
        return pd.get_dummies(text.where(text.isin(text.value_counts().index[:30]))).to_numpy(float)
    ranks = cells.rank(pct=True).fillna(-1).to_numpy(float)
    return np.column_stack([3 * ranks.clip(0), pd.get_dummies(np.ceil(5 * ranks)).to_numpy(float)])

"""Which columns of a table carry a difference in the output, and whether they are proxies."""

import numpy as np
import pandas as pd
from sklearn.linear_model import Ridge
from sklearn.tree import DecisionTreeClassifier

from carscope.effects.effect import Outputs
from carscope.examples.base import Form
from carscope.examples.selection import Selection
from carscope.examples.tables import Rows
from carscope.models.base import Model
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
    table = _table(outputs.model, outputs.dataset.inputs.take(rows))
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


def _table(model: Model, inputs: Selection) -> pd.DataFrame | None:
    """The columns that reach the model, if the examples are rows of a table."""
    first = inputs.sources[0]
    if isinstance(first, Rows) and not first.feature_names:  # it is preprocessed
        if first.frame.shape[1] > WIDEST:
            return None
        table = pd.DataFrame([inputs.raw(row) for row in range(len(inputs))]).reset_index(drop=True)
        sample = table.iloc[:: -(-len(table) // SAMPLE)]

        def seen(rows: pd.DataFrame) -> str | bytes:
            return model.sees(first, first.join(rows.to_dict("records")))

        plain = seen(sample)
        # The model reads a column if its input changes when that column moves down a row.
        moved = {
            n: sample.drop(columns=n).join(sample[n].shift(1, fill_value=sample[n].iloc[-1]))
            for n in table
        }
        read = [name for name, rows in moved.items() if seen(rows) != plain]
        return table[read].infer_objects()
    if first.are_labelled_by_content and not first.feature_names:  # texts
        return None
    tensors = model.raw_inputs(inputs.source(), inputs.index[:1])[0]
    row = model.main_input(inputs, 0)
    is_row = first.form_of(row) is Form.TABLE and [t.shape[1:] for t in tensors] == [row.shape]
    if not is_row or len(row) > WIDEST:
        return None
    values = np.empty((len(inputs), len(row)))
    for rows, source, index in inputs.chunks(1024):
        values[rows] = as_numpy(model.raw_inputs(source, index)[0][0])
    return pd.DataFrame(
        values, columns=first.feature_names or [f"column {n}" for n in range(values.shape[1])]
    )


def _terms(cells: pd.Series) -> Array:
    """A column as the terms of an additive model: its commonest values, or its rank and bands."""
    if not pd.api.types.is_numeric_dtype(cells) or cells.nunique() <= 5:
        text = cells.astype(str)
        return pd.get_dummies(text.where(text.isin(text.value_counts().index[:30]))).to_numpy(float)
    ranks = cells.rank(pct=True).fillna(-1).to_numpy(float)
    return np.column_stack([3 * ranks.clip(0), pd.get_dummies(np.ceil(5 * ranks)).to_numpy(float)])

"""Notes on the values in a table that a model was not fitted on."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from carscope.adapters.adapt import Adapted
from carscope.adapters.categories import Encoded, encoders_of, watch_encoders
from carscope.adapters.onnx import is_session
from carscope.adapters.onnx_graph import GraphEncoders
from carscope.adapters.predictor import Predictor
from carscope.model.inputs import Inputs, Source
from carscope.model.raw_examples import table_like
from carscope.util.wording import listed

BATCH, MOST_DISTINCT = 4096, 5000  # rows; values of a column, past which only scored rows are read


def unseen_by_model(model: Adapted, data: Source, inputs: Inputs) -> list[str]:
    """In any row of the ``data``, or among the ``inputs``, which have the edited examples too."""
    table = data.raw.table if data.raw else None
    if not (data.bulk or table is not None) or not (readers := [*_readers(model)]):
        return []
    unseen: dict[Any, tuple[list[Any], list[Any]]] = {}
    for examples in (inputs, *([] if table is None else [_with_every_value(data, table)])):
        for given in _as_given(examples):
            for column in (column for read in readers for column in read(given)):
                if values := column.unseen:
                    name = _name_of(column, given)
                    unseen.setdefault(name, ([], [*column.known]))[0].extend(values)
    return [_note(name, pd.Series(v).unique(), known, table) for name, (v, known) in unseen.items()]


def _readers(model: Adapted) -> Iterator[Callable[[Any], list[Encoded]]]:
    """Each gives, for a batch of examples, the columns that reach some of the model's encoders."""
    predictor: Any = model.predictor
    if encoders := encoders_of(
        [predictor.model, predictor.preprocess] if predictor else model.preprocess
    ):
        run: Any = predictor.scores if predictor else model.preprocess
        yield lambda examples: watch_encoders(encoders, partial(run, examples))
    if predictor and predictor.categories:
        yield partial(_boosted_columns, predictor)
    if (
        predictor
        and is_session(predictor.model)
        and (graph := GraphEncoders(predictor.model)).known
    ):
        yield lambda examples: graph(predictor.prepared(examples))


def _as_given(inputs: Inputs) -> Iterator[Any]:
    """Batches of rows before any preprocessing. A network's own batches hold only tensors."""
    raw = inputs.sources[0].raw
    for rows, batch in inputs.batches(BATCH):
        if batch.given:
            yield batch.given.examples
        elif raw and raw.table is not None and isinstance(inputs.raw(rows[0]), pd.Series | dict):
            yield table_like([*map(inputs.raw, rows)], raw.table)


def _boosted_columns(predictor: Predictor, table: Any) -> list[Encoded]:
    """To trees, an empty cell is no category."""
    categories = predictor.categories_of(table) if isinstance(table, pd.DataFrame) else {}
    return [Encoded(name, table[name].dropna(), known) for name, known in categories.items()]


def _with_every_value(data: Source, table: pd.DataFrame) -> Inputs:
    firsts = np.zeros(len(table), bool)
    for _, cells in table.items():
        new = ~(cells.astype(str) if cells.dtype == object else cells).duplicated().to_numpy()
        firsts |= new & (new.sum() <= MOST_DISTINCT and not _are_measurements(cells))
    return Inputs.of(data).take(np.flatnonzero(firsts))


def _are_measurements(cells: pd.Series) -> bool:
    return cells.dtype.kind == "f" and not (cells.dropna() % 1 == 0).all()


def _name_of(column: Encoded, given: Any) -> Any:
    """The encoder's name for it, or else that of the examples' column which it is most like."""
    table = pd.DataFrame(given).reset_index(drop=True)
    if column.name in table or len(table) != len(column.cells):
        return column.name
    likeness = table.astype(object).eq(column.cells.astype(object), axis=0).mean()
    return likeness.idxmax() if likeness.max() > 0.5 else column.name


def _note(name: Any, values: Any, known: list[Any], table: pd.DataFrame | None) -> str:
    count = table[name].isin(values).sum() if table is not None and name in table else 0
    where = "" if name is None else f" in column {name!r}"
    share = f", as in {count:,} of the {len(table):,} rows" if table is not None and count else ""
    spelled = ["an empty cell" if pd.isna(value) else repr(value) for value in values.tolist()]
    return (
        f"The model was not fitted on {listed(spelled, 4)}{where}{share}. It knows "
        f"{listed(map(repr, known), 4)}."
    )

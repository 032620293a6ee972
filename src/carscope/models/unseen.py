"""Notes on the values in a table that a model was not fitted on."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from carscope.errors import InputError
from carscope.examples.raw_examples import table_like
from carscope.examples.registry import ExampleRegistry
from carscope.models.categories import Encoded, encoders_of, watch_encoders
from carscope.models.kinds import Adapted
from carscope.models.onnx import is_session
from carscope.models.onnx_graph import GraphEncoders
from carscope.pytorch.batch import Inputs, Source
from carscope.pytorch.given import Given
from carscope.util.wording import listed

BATCH, MOST_DISTINCT = 4096, 5000  # rows; values of a column, past which only scored rows are read


def unseen_by_model(model: Adapted, registry: ExampleRegistry) -> list[str]:
    """In any row of the data's table, or among the registry's examples, edited ones included."""
    data = registry.data.source
    table = data.raw.table if data.raw else None
    if not (data.bulk or table is not None) or not (readers := [*_readers(model)]):
        return []
    batches = [*_as_given(registry.inputs())]
    batches += [] if table is None else _as_given(_with_every_value(data, table))
    rows, count = Given.joined(batches), sum(map(len, batches))
    unseen: dict[Any, tuple[list[Any], list[Any]]] = {}  # by column, with the known values
    for start in range(0, count, BATCH):
        given = rows.take(np.arange(start, min(start + BATCH, count))).examples
        for column in (column for read in readers for column in read(given)):
            if values := column.unseen:
                unseen.setdefault(_name_of(column, given), ([], [*column.known]))[0].extend(values)
    return [_note(name, pd.Series(v).unique(), known, table) for name, (v, known) in unseen.items()]


@contextmanager
def naming_unseen(model: Adapted, registry: ExampleRegistry) -> Iterator[None]:
    """Where a model fails, such values are the likeliest cause, and its own message seldom says."""
    try:
        yield
    except InputError as error:
        notes = []
        with suppress(Exception):
            notes = unseen_by_model(model, registry) if error.__cause__ else []
        if not notes:
            raise
        raise InputError(" ".join([*notes, str(error)])) from error.__cause__


def _readers(model: Adapted) -> Iterator[Callable[[Any], list[Encoded]]]:
    """Each gives, for a batch of examples, the columns that reach some of the model's encoders."""
    predictor: Any = model.predictor
    if encoders := encoders_of(
        [predictor.model, predictor.preprocess] if predictor else model.preprocess
    ):
        run: Any = predictor.scores if predictor else model.preprocess
        yield lambda examples: watch_encoders(encoders, partial(run, examples))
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

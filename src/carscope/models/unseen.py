"""Notes on the values in a table that a model was not fitted on."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np
import pandas as pd

from carscope.errors import InputError
from carscope.examples.registry import ExampleRegistry
from carscope.examples.rows import joined_rows, rows_at
from carscope.models.base import Model
from carscope.models.categories import Encoded
from carscope.util.arrays import Array
from carscope.util.wording import listed

BATCH, MOST_DISTINCT = 4096, 5000  # rows; values of a column, past which only scored rows are read


def unseen_by_model(model: Model, registry: ExampleRegistry) -> list[str]:
    """Look in every row of the data's table, and among the registry's edited examples too."""
    data, inputs = registry.data, registry.inputs()
    if not data.bulk or not (watchers := model.encoder_watchers()):
        return []
    table = data.as_table() if data.has_columns else None
    alike = [part for part, source in enumerate(inputs.sources) if type(source) is type(data)]
    batches = [inputs.take(np.isin(inputs.part, alike)).selected()]
    batches += [] if table is None else [data.select(_with_every_value(table))]
    rows, count = joined_rows(batches), sum(map(len, batches))
    unseen: dict[Any, tuple[list[Any], list[Any]]] = {}  # by column, with the known values
    for start in range(0, count, BATCH):
        given = rows_at(rows, np.arange(start, min(start + BATCH, count)))
        for column in (column for watch in watchers for column in watch(given)):
            if values := column.unseen:
                unseen.setdefault(_name_of(column, given), ([], [*column.known]))[0].extend(values)
    return [_note(name, pd.Series(v).unique(), known, table) for name, (v, known) in unseen.items()]


@contextmanager
def naming_unseen(model: Model, registry: ExampleRegistry) -> Iterator[None]:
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


def _with_every_value(table: pd.DataFrame) -> Array:
    firsts = np.zeros(len(table), bool)
    for _, cells in table.items():
        new = ~(cells.astype(str) if cells.dtype == object else cells).duplicated().to_numpy()
        firsts |= new & (new.sum() <= MOST_DISTINCT and not _are_measurements(cells))
    return np.flatnonzero(firsts)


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

"""Turning a spec's ``edit``, ``add`` and ``remove`` into a concept."""

from inspect import signature
from itertools import product
from typing import Any

import pandas as pd

from carscope import edits
from carscope.concepts.concept import Concept
from carscope.edits.columns import one_hot_groups
from carscope.errors import InputError, unknown
from carscope.examples.base import Examples
from carscope.readers.tables import MISSING
from carscope.specs.paths import SpecFolder
from carscope.specs.schema import ConceptSpec
from carscope.specs.user_code import find_function
from carscope.util.spelling import canonical, folded


def edit_of(
    name: str, concept: ConceptSpec, source: Examples, paths: SpecFolder
) -> tuple[Concept, str]:
    """The concept, and what the report says of it."""
    if not concept.edit:
        written = {"add": concept.add, "remove": concept.remove}
        given = {role: function for role, function in written.items() if function}
        found = {r: find_function(f, f"{r} of concept {name!r}", paths) for r, f in given.items()}
        return Concept(**found), f"Edited by {' and '.join(given.values())}"
    asked = {concept.edit: None} if isinstance(concept.edit, str) else concept.edit
    ((kind, settings),) = asked.items()
    if (kind := folded(kind)) not in edits.__all__:
        raise unknown("edit", kind, edits.__all__, where=f" in concept {name!r}")
    if isinstance(settings, list):  # its first argument alone
        first, values = next(iter(signature(getattr(edits, kind)).parameters)), settings
        settings = {first: values[0] if len(values) == 1 else values}
    arguments: dict[str, Any] = {folded(key): value for key, value in (settings or {}).items()}
    if kind == "words":  # its one argument is written without a name
        arguments = {"swaps": settings or {}}
    elif kind == "column":
        arguments |= _as_in_table(arguments, source, name)
    described = "".join(f", {key}: {value}" for key, value in (settings or {}).items())
    return getattr(edits, kind)(**arguments), f"The edit {kind}{described}"


def _as_in_table(arguments: dict[str, Any], source: Examples, concept: str) -> dict[str, Any]:
    """The column and its two values as the table has them, since all of a spec is text."""
    if not source.has_columns or (table := source.as_table()) is None:
        raise InputError(f"Concept {concept!r} sets a column, so the model must take a table.")
    columns, name = (
        {folded(str(column)): column for column in table},
        str(arguments.get("name", "")),
    )
    if isinstance(arguments.get("name"), list):  # one-hot columns, whose values are their names
        named = {key: arguments[key] for key in ("absent", "present") if arguments.get(key)}
        named = {key: columns.get(folded(value), value) for key, value in named.items()}
        return {"name": [columns.get(folded(own), own) for own in arguments["name"]], **named}
    if folded(name) not in columns:
        if stems := [stem for stem in one_hot_groups(table) if folded(stem) == folded(name)]:
            return {"name": stems[0]}
        raise unknown("column", name, table, where=f" among the inputs, in concept {concept!r}")
    cells = table[columns[folded(name)]]
    values: dict[str, Any] = {
        key: _as_cell(arguments[key], cells, concept)
        for key in ("absent", "present")
        if key in arguments
    }
    return {"name": cells.name, **values}


def _as_cell(written: Any, cells: pd.Series, concept: str) -> Any:
    """The column's value that is written so, or else in another letter case or spacing."""
    if written is None:
        return float("nan")
    known, is_date = cells.dropna().drop_duplicates().tolist(), cells.dtype.kind == "M"
    for spelled, value in product((str, folded, canonical), known):
        if spelled(str(value)) == spelled(str(written)):
            return value
    if cells.isna().any() and folded(str(written)) in MISSING:  # as pandas read the file's "None"
        return float("nan")
    try:
        if is_date:
            return pd.to_datetime(written, format="ISO8601").tz_localize(cells.dt.tz)
        return float(canonical(written)) if pd.api.types.is_numeric_dtype(cells) else written
    except (TypeError, ValueError):
        raise InputError(
            f"Concept {concept!r} sets column {cells.name!r} to {written!r}. Give a "
            f"{'date, such as 2024-06-01' if is_date else 'number'}."
        ) from None

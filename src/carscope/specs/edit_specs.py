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
from carscope.specs.masks import picture_in
from carscope.specs.reader import LoadedExamples, Reader
from carscope.specs.schema import ConceptSpec
from carscope.specs.user_code import find_function
from carscope.util.spelling import canonical, folded


def edit_of(
    name: str, concept: ConceptSpec, audited: LoadedExamples, reader: Reader
) -> tuple[Concept, str]:
    """Return the concept, and what the report says of it."""
    source, paths = audited.data, reader.paths
    if not concept.edit:
        given = concept.model_dump(include={"add", "remove"}, exclude_none=True)
        made = {r: find_function(f, f"{r} of concept {name!r}", paths) for r, f in given.items()}
        return Concept(**made), f"Edited by {' and '.join(given.values())}"
    asked = {concept.edit: None} if isinstance(concept.edit, str) else concept.edit
    ((kind, written),) = asked.items()
    if (kind := folded(kind)) not in edits.__all__:
        raise unknown("edit", kind, edits.__all__, where=f" in concept {name!r}")
    make = getattr(edits, kind)
    if isinstance(written, list):  # its first argument alone
        first = next(iter(signature(make).parameters))
        settings: dict[str, Any] = {first: written[0] if len(written) == 1 else written}
    else:
        settings = written or {}
    arguments = {folded(key): value for key, value in settings.items()}
    if kind == "words" and not isinstance(written, list):
        # The swaps may stand alone, and one of them may be of the word "column".
        arguments = arguments if isinstance(arguments.get("swaps"), dict) else {"swaps": settings}
    if kind == "column" or arguments.get("column") is not None:
        key = "name" if kind == "column" else "column"
        arguments |= _as_in_table(arguments, key, source, name)
    if kind == "column" and "along" in arguments:
        along = arguments["along"] if isinstance(arguments["along"], list) else [arguments["along"]]
        arguments["along"] = _as_in_table({"name": along}, "name", source, name)["name"]
    if kind == "background":
        arguments["subject"] = reader.subjects(audited)
    if kind == "paste" and isinstance(file := arguments.get("picture"), str):
        arguments["picture"] = picture_in(paths.existing(file, f"the picture of {name!r}"))
    if kind == "region" and isinstance(files := arguments.get("images"), list):
        marked = reader.more([*map(str, files)], f"the images of concept {name!r}").data
        arguments["images"] = [*map(marked.read, range(len(marked)))]
        arguments["where"] = [
            picture_in(paths.existing(mark, f"a mask of {name!r}"))
            if isinstance(mark, str)
            else mark
            for mark in arguments.get("where") or ()
        ]
    described = "".join(f", {key}: {value}" for key, value in settings.items())
    return make(**arguments), f"The edit {kind}{described}"


def _as_in_table(
    arguments: dict[str, Any], key: str, source: Examples, concept: str
) -> dict[str, Any]:
    """Respell the column under ``key``, and its values, as the table has them. A spec is text."""
    if not source.has_columns or (table := source.as_table()) is None:
        raise InputError(f"Concept {concept!r} sets a column, so the model must take a table.")
    columns, name = {folded(str(column)): column for column in table}, arguments.get(key, "")
    values = {side: arguments[side] for side in ("absent", "present") if side in arguments}

    def spelled(column: Any) -> Any:
        return columns.get(folded(str(column)), column)

    if isinstance(name, list):  # one-hot columns, whose values are their names
        return {key: [*map(spelled, name)]} | {s: spelled(v) for s, v in values.items() if v}
    if folded(name := str(name)) not in columns:
        if stems := [stem for stem in one_hot_groups(table) if folded(stem) == folded(name)]:
            return {key: stems[0]}
        raise unknown("column", name, table, where=f" among the inputs, in concept {concept!r}")
    cells = table[spelled(name)]
    return {key: cells.name} | {s: _as_cell(v, cells, concept) for s, v in values.items()}


def _as_cell(written: Any, cells: pd.Series, concept: str) -> Any:
    """Find the column's value that is written so, or else in another letter case or spacing."""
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

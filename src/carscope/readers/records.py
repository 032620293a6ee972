"""JSON Lines, a list of records or an object of columns, as ``pandas.read_json`` reads them."""

import io
import json
import re
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from carscope.errors import InputError
from carscope.readers.decoding import split_lines
from carscope.readers.layout import Cells, count_named

DEEPEST = 50
# JavaScript leaves half an emoji where it cuts a text. That is no character, and pandas drops it.
_WHOLE_OR_HALF = re.compile(
    r"(\\\\|\\ud[89ab][0-9a-f]{2}\\ud[c-f][0-9a-f]{2})|\\ud[89a-f][0-9a-f]{2}", re.IGNORECASE
)


def read_records(
    text: str, path: Path, expected: Collection[str], dtype: Mapping[str, str] | None
) -> Cells:
    """Read JSON. A nested object gives columns such as "meta.site", and its own if expected."""
    text = _WHOLE_OR_HALF.sub(r"\1", text)
    lines = [(n, line) for n, line in enumerate(split_lines(text), start=1) if line.strip()]
    if lines[1:] and re.fullmatch(r"\s*\{.*\}\s*", lines[0][1]):
        document = [_parsed(line, number, path) for number, line in lines]
        text = f"[{','.join(line for _, line in lines)}]"
    else:
        document = _parsed(text, 1, path) if lines else []
    _require_shallow(document, path)
    records = _records_in(document) if isinstance(document, dict) else document
    if not (records and isinstance(records, list) and all(isinstance(r, dict) for r in records)):
        raise InputError(
            f'{path} must hold records, such as {{"text": "Good.", "label": 1}}: one a line, or '
            "one list of them with nothing round it."
        )
    text = f"[{text}]" if records[0] is document else text
    typed = pd.read_json(io.StringIO(text), dtype=dtype or True)
    whole = pd.DataFrame(records, dtype=object)  # a float cannot hold an id of 19 digits
    members = pd.json_normalize(records).drop(columns=whole.columns, errors="ignore")
    written = pd.concat([whole, members], axis=1).astype("str").set_axis(range(1, len(whole) + 1))
    nested = [name for name, cells in whole.items() if {*map(type, cells.dropna())} == {dict}]
    wanted = [name not in nested or count_named([name], expected) > 0 for name in written]
    return Cells(written, pd.concat([typed.reset_index(drop=True), members], axis=1)).only(wanted)


def _parsed(text: str, first: int, path: Path) -> Any:
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        raise InputError(
            f"Line {first + error.lineno - 1} of {path} is not valid JSON: {error.msg}. Write one "
            "record a line, or one list of records."
        ) from None
    except RecursionError:
        raise _too_deep(path) from None


def _records_in(document: Mapping[str, Any]) -> list[Any]:
    """Take an object as columns if it holds equally long lists or objects, or else as a record."""
    columns = [*document.values()]
    if not columns or not all(isinstance(column, list | dict) for column in columns):
        return [document]
    if len({(type(column), len(column)) for column in columns}) > 1:
        return []
    frame = pd.DataFrame(document, dtype=object)
    is_wrapper = {*map(type, frame.to_numpy().flat)} <= {dict}  # as in {"data": [{...}, {...}]}
    return [] if is_wrapper else frame.to_dict("records")


def _require_shallow(document: Any, path: Path) -> None:
    level = [document]
    for _ in range(DEEPEST + 1):
        nested = [value for value in level if isinstance(value, list | dict)]
        if not nested:
            return
        level = [m for v in nested for m in (v.values() if isinstance(v, dict) else v)]
    raise _too_deep(path)


def _too_deep(path: Path) -> InputError:
    return InputError(f"{path} is nested over {DEEPEST} levels deep. Flatten its records.")

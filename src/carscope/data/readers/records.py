"""Tables that are not delimited text: Excel's sheets, and JSON records."""

import io
import json
import warnings
from pathlib import Path

import pandas as pd

from carscope.errors import InputError, first_line
from carscope.util.wording import listed


def first_sheet(content: bytes, path: Path, name: str) -> tuple[str, list[str]]:
    """As CSV text with a line for each row, and a remark if there are other sheets."""
    try:
        with warnings.catch_warnings(action="ignore"):  # about styles
            sheets = pd.read_excel(
                io.BytesIO(content),
                None,
                header=None,
                dtype=str,
                na_filter=False,
                engine="openpyxl",
            )
    except Exception as error:  # a damaged file can fail anywhere in the reader
        raise InputError(
            f"{path} is not a whole xlsx file: {first_line(error)}. Save it again."
        ) from None
    first, *others = [title for title, sheet in sheets.items() if not sheet.empty] or list(sheets)
    remark = f"Of {name}, only the sheet {first!r} was read, and not {listed(map(repr, others))}."
    text = sheets[first].to_csv(index=False, header=False, lineterminator="\n")
    return text, [remark] * bool(others)


def from_json(text: str, path: Path) -> pd.DataFrame:
    """JSON Lines, or one list of records. Numbers stay as they were written."""
    is_list = text.lstrip().startswith("[")
    lines = enumerate([text] if is_list else text.split("\n"), start=1)
    found = []
    for number, line in ((number, line) for number, line in lines if line.strip()):
        try:
            found.append(json.loads(line, parse_int=str, parse_float=str, parse_constant=str))
        except json.JSONDecodeError as error:
            raise InputError(
                f"Line {number + error.lineno - 1} of {path} is not valid JSON: {error.msg}. Write "
                "one record a line, or one list of records."
            ) from None
    found = found[0] if is_list else found
    if not found or not all(isinstance(record, dict) for record in found):
        raise InputError(f'{path} must hold records, such as {{"text": "Good.", "label": 1}}.')
    table = pd.json_normalize(found).map(str, na_action="ignore").astype("str")
    return table.set_axis(range(1, len(table) + 1))

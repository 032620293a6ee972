"""Reading a table from a CSV, Parquet, xlsx or JSON file."""

import re
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from carscope.errors import InputError, first_line, unknown
from carscope.readers.decoding import SAVE_AS_UTF8, as_text, read_bytes
from carscope.readers.delimited import read_delimited
from carscope.readers.layout import count_named
from carscope.readers.records import read_records
from carscope.readers.tables import DataTable

LARGEST = 1_000_000_000  # bytes of text
NAME_ENCODING = (
    f"{SAVE_AS_UTF8}, or in a spec set data.encoding, such as cp1252 for Western Windows"
)
WORKBOOKS, RECORDS = (".xlsx", ".xlsm"), (".json", ".jsonl", ".ndjson")
SUFFIXES = (".csv", ".tsv", ".tab", ".parquet", ".pq", *WORKBOOKS, *RECORDS)


def suffix_of(path: Path) -> str:
    """Give a file's extension in lower case, passing over any ".gz"."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


def read_table(
    path: Path,
    name: str,
    expected: Collection[str],
    encoding: str | None,
    decimal: str | None,
    options: Mapping[str, Any] | None = None,
) -> DataTable:
    """``expected`` columns help to find the header. ``options`` are arguments of ``read_csv``."""
    stated = {**(options or {}), **({"decimal": decimal} if decimal else {})}
    if _is_parquet(path):
        _refuse_options(path, stated.keys() - {"decimal"})
        return DataTable(_read_parquet(path, expected), name, options=stated)
    content, suffix = read_bytes(path, LARGEST), suffix_of(path)
    is_workbook, delimiter = suffix in WORKBOOKS, ""
    text = "" if is_workbook else as_text(content, path, encoding, NAME_ENCODING)
    try:
        if is_workbook:
            from carscope.readers.workbooks import read_workbook  # openpyxl is slow to import

            cells, unit = read_workbook(content, path, name, expected, stated), "row"
        elif suffix in RECORDS or re.match(r'\s*(\[\s*)?\{\s*"', text):
            _refuse_options(path, stated.keys() - {"decimal", "dtype"})
            cells, unit = read_records(text, path, expected, stated.get("dtype")), "record"
        else:
            (cells, delimiter), unit = read_delimited(text, path, expected, stated), "line"
    except InputError:
        raise
    except (TypeError, ValueError, OverflowError) as error:
        raise InputError(
            f"pandas cannot read {path}: {first_line(error)}. Correct that cell, or data.read."
        ) from None
    for column in {*stated.get("dtype", ())} - {*cells.typed}:
        raise unknown("column", column, map(str, cells.typed), where=" in data.read.dtype")
    return DataTable(cells, name, unit, stated, delimiter)


def _refuse_options(path: Path, options: Collection[str]) -> None:
    if options:
        raise InputError(f"data.read.{min(options)} does not apply to {path}. Leave it out.")


def _read_parquet(path: Path, expected: Collection[str]) -> pd.DataFrame:
    """Read a Parquet file, whose index becomes a column only if it is ``expected``."""
    try:
        frame = pd.read_parquet(path)
    except Exception as error:  # pyarrow has many
        reason = first_line(error)
        raise InputError(f"{path} is damaged Parquet: {reason}. Save it again.") from None
    levels = [n for n in frame.index.names if n not in frame and count_named([str(n)], expected)]
    frame = frame.reset_index(levels) if levels else frame
    return frame.set_axis(range(1, len(frame) + 1))


def _is_parquet(path: Path) -> bool:
    if path.is_dir():
        return path.suffix.lower() == ".parquet"
    try:
        with path.open("rb") as file:
            return re.match(rb"PAR1[\x00-\x1f]", file.read(5)) is not None
    except OSError:
        return False

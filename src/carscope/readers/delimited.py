"""CSV and TSV files. We find the delimiter and the table's lines, and pandas reads those."""

import csv
import io
import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

import pandas as pd

from carscope.errors import InputError
from carscope.readers import layout
from carscope.readers.layout import Cells, Row

DELIMITERS = ("\t", ";", ",", "|")


def read_delimited(
    text: str, path: Path, expected: Collection[str], options: Mapping[str, Any]
) -> tuple[Cells, str]:
    """The table, and its delimiter. ``options`` are arguments of ``pandas.read_csv``."""
    csv.field_size_limit(max(csv.field_size_limit(), 2**27))
    lines = io.StringIO(text, newline="").readlines()
    stated = re.match(r'"?sep=(.)"?[\r\n]', text, re.IGNORECASE)  # Excel's own hint
    names = options.get("names") or []
    delimiter = stated[1] if stated else max(DELIMITERS, key=lambda d: _fit(lines, d, expected))
    plain = {"delimiter": delimiter, "skipinitialspace": options.get("skipinitialspace", False)}
    # Where pandas' defaults cannot split the file, its owner must use one of the others: a space
    # may come before an opening quote, and tab-separated files seldom quote at all.
    dialects = [plain, plain | {"skipinitialspace": True}]
    dialects += [plain | {"quoting": csv.QUOTE_NONE}] * (delimiter == "\t")
    refusals = []
    for dialect in dialects:
        try:
            written, table_lines = _table_in(lines, dialect, path, expected, names)
            break
        except InputError as refusal:
            refusals.append(refusal)
    else:
        raise refusals[0]
    typed = pd.read_csv(
        io.StringIO("".join(table_lines), newline=""),
        usecols=range(written.shape[1]),
        index_col=False,
        skip_blank_lines=False,
        low_memory=False,
        **{**options, **dialect},
    )
    return layout.with_pandas_names(Cells(written, typed), expected), delimiter


def _table_in(
    lines: list[str],
    dialect: Mapping[str, Any],
    path: Path,
    expected: Collection[str],
    names: list[str],
) -> tuple[pd.DataFrame, list[str]]:
    """The cells as text, and the lines that hold them and their header."""
    rows: list[Row] = []
    ends = {0: 0}
    try:
        for row, end in _rows(lines, **dialect, strict=True):
            rows.append(row)
            ends[row[0]] = end
    except csv.Error as error:
        raise InputError(
            f"{path} cannot be read after line {max(ends.values())}: {error}. Close any open "
            "quote, and write a quote inside a cell twice."
        ) from None
    if not rows:
        raise InputError(f"{path} is empty. Give a table with a header row.")
    header = (0, names) if names else layout.find_header(rows, expected)
    written = layout.body(rows, header, path, expected, "line")
    starts = [header[0], *written.index]
    return written, [line for start in starts for line in lines[max(start - 1, 0) : ends[start]]]


def _rows(lines: list[str], **dialect: Any) -> Iterator[tuple[Row, int]]:
    """Each row that is not empty, and its last line."""
    reader, start = csv.reader(lines, **dialect), 1
    for cells in reader:
        if any(cells := [cell.strip() for cell in cells]):
            yield (start, cells), reader.line_num
        start = reader.line_num + 1


def _fit(lines: list[str], delimiter: str, expected: Collection[str]) -> tuple[int, bool, int, int]:
    """Score a delimiter by how well it splits the header, and how many rows it splits alike."""
    first = _rows(lines, delimiter=delimiter, skipinitialspace=True)
    with suppress(csv.Error):  # a quote that this delimiter leaves open
        if rows := [row for row, _ in islice(first, 4 * layout.PREAMBLE)]:
            header = layout.find_header(rows, expected)[1]
            alike = Counter(len(cells) for _, cells in rows)[len(header)]
            return layout.count_named(header, expected), len(header) > 1, alike, len(header)
    return 0, False, 0, 0

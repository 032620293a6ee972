"""A sheet of an xlsx file, with the types that ``pandas.read_excel`` gives.

The rows are streamed, because pandas pads a sheet out to its farthest cell, however empty that is.
"""

import io
import re
import warnings
import zipfile
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
from openpyxl.cell.cell import ERROR_CODES
from openpyxl.reader.excel import ExcelReader
from openpyxl.worksheet.cell_range import CellRange
from pandas.io.parsers import TextParser

from carscope.errors import InputError, first_line
from carscope.readers import layout
from carscope.readers.layout import Cells, Row
from carscope.util.wording import counted, listed

MOST_CELLS, LARGEST = 5_000_000, 500_000_000  # bytes, unpacked


@dataclass(frozen=True)
class Sheet:
    title: str
    rows: dict[int, list[Any]]  # those with a value, by number. An empty cell is ""
    merged: list[CellRange]
    uncomputed: list[CellRange]  # formulas whose values are not in the file
    others: list[str]  # the titles of the other sheets that hold anything


def read_workbook(
    content: bytes, path: Path, name: str, expected: Collection[str], options: Mapping[str, Any]
) -> Cells:
    """``options`` are arguments of ``pandas.read_excel``, and ``name`` is the file's in remarks."""
    try:
        with warnings.catch_warnings(action="ignore"):  # about styles
            sheet = _sheet_with(expected, content, path)
    except InputError:
        raise
    except Exception as error:  # a damaged file can fail anywhere in the reader
        raise InputError(
            f"{path} is not a whole xlsx file: {first_line(error)}. Save it again as xlsx, with no "
            "password."
        ) from None
    rows, names = sheet.rows, options.get("names")
    # A title that was spread across the table would look like its header.
    _spread(rows, [area for area in sheet.merged if area.min_col == area.max_col], path)
    header = (0, names) if names else layout.find_header([*_as_text(rows)], expected)
    below = [area for area in sheet.merged if area.min_row > header[0]]
    _spread(rows, [area for area in below if area.min_col < area.max_col], path)
    width = max(place for place, cell in enumerate(header[1], start=1) if cell)
    _require_room(len(rows) * width, path)
    for cells in rows.values():
        cells += [""] * (width - len(cells))
    written = layout.body([*_as_text(rows)], header, path, expected, "row")
    values = [
        [np.nan if cell in ERROR_CODES else cell for cell in rows[number][: written.shape[1]]]
        for number in [header[0]] * (not names) + [*written.index]
    ]
    typed = TextParser(
        values, header=None if names else 0, skip_blank_lines=False, **options
    ).read()

    remarks = []
    if sheet.others:
        others = listed(map(repr, sheet.others))
        remarks.append(f"Of {name}, only the sheet {sheet.title!r} was read, and not {others}.")
    if below:
        areas = listed((area.coord for area in below), 4)
        remarks.append(f"In {name}, merged cells give their value to all that they cover: {areas}.")
    if errors := int(written.isin(ERROR_CODES).sum(axis=None)):
        remarks.append(f"In {name}, an error such as #DIV/0! is empty: {counted(errors, 'cell')}.")
    faults = {
        written.columns[cell.min_col - 1]: (
            f"Cell {cell.coord} of {path} is a formula that no spreadsheet has computed, so the "
            "file lacks its value. Open the file in one, recalculate it, and save it."
        )
        for cell in reversed(sheet.uncomputed)
        if cell.min_row in written.index and cell.min_col <= written.shape[1]
    }
    return layout.with_pandas_names(Cells(written, typed, remarks, faults), expected)


def _sheet_with(expected: Collection[str], content: bytes, path: Path) -> Sheet:
    """Read the first sheet that names an expected column, or else the first that is not empty."""
    archive = zipfile.ZipFile(io.BytesIO(content))
    if sum(member.file_size for member in archive.infolist()) > LARGEST:
        raise InputError(
            f"{path} unpacks to over {LARGEST // 10**6} MB. Save it as CSV or Parquet."
        )
    parts = [name for name in archive.namelist() if name.endswith(".xml")]
    _require_room(sum(archive.read(name).count(b"</c>") for name in parts), path)
    reader = ExcelReader(io.BytesIO(content), read_only=True, data_only=True, keep_links=False)
    reader.read()
    filled = [sheet for sheet in reader.wb.worksheets if next(_filled_rows(sheet, path), None)]
    if not filled:
        raise InputError(f"{path} is empty. Give a table with a header row.")

    def names_a_column(sheet: Any) -> bool:
        top = _as_text(dict(islice(_filled_rows(sheet, path), layout.PREAMBLE)))
        return any(layout.count_named(cells, expected) for _, cells in top)

    chosen = next(filter(names_a_column, filled), filled[0])
    # A program that cannot compute formulas may write 0 for each, and ask for them to be computed.
    is_stale = any(
        re.search(rb'fullCalcOnLoad="(1|true)"', archive.read(name))
        for name in parts
        if name.endswith("workbook.xml")
    )
    merged, uncomputed = [], []
    # openpyxl streams neither merged cells, nor formulas beside their values.
    files = {sheet.name: link.target for sheet, link in reader.parser.find_sheets()}
    for _, element in ElementTree.iterparse(archive.open(files[chosen.title])):
        if element.tag.endswith("}mergeCell"):
            merged.append(CellRange(element.get("ref")))
        elif element.tag.endswith("}row"):
            cells = element.iterfind("{*}c[{*}f]")
            uncomputed += [CellRange(c.get("r")) for c in cells if not _has_value(c, is_stale)]
            element.clear()
    others = [sheet.title for sheet in filled if sheet is not chosen]
    return Sheet(chosen.title, dict(_filled_rows(chosen, path)), merged, uncomputed, others)


def _has_value(formula: ElementTree.Element, is_stale: bool) -> bool:
    value = formula.findtext("{*}v")
    return not (is_stale and value == "0") if value else formula.get("t") in ("str", "inlineStr")


def _filled_rows(sheet: Any, path: Path) -> Iterator[tuple[int, list[Any]]]:
    sheet.reset_dimensions()  # or every row is padded to the width that the file claims
    count = 0
    for number, cells in enumerate(sheet.iter_rows(values_only=True), start=1):
        _require_room(count := count + len(cells), path)
        values = [*map(_value, cells)]
        if any(str(value).strip() for value in values):
            yield number, values


def _value(cell: Any) -> Any:
    if cell is None:
        return ""
    return int(cell) if isinstance(cell, float) and cell.is_integer() else cell


def _as_text(rows: Mapping[int, list[Any]]) -> Iterator[Row]:
    return ((number, [str(cell).strip() for cell in cells]) for number, cells in rows.items())


def _spread(rows: dict[int, list[Any]], areas: Iterable[CellRange], path: Path) -> None:
    """Give every cell of each area the value that it shows, in the rows that hold anything."""
    count = 0
    for area in areas:
        first, last = area.min_col - 1, area.max_col
        if value := rows.get(area.min_row, [])[first : first + 1]:
            _require_room(count := count + (last - first) * area.size["rows"], path)
            for number in filter(rows.__contains__, range(area.min_row, area.max_row + 1)):
                rows[number] += [""] * (last - len(rows[number]))
                rows[number][first:last] = value * (last - first)


def _require_room(cells: int, path: Path) -> None:
    if cells > MOST_CELLS:
        raise InputError(
            f"{path} has over {MOST_CELLS:,} cells. Delete any stray ones far from the table, or "
            "save it as CSV or Parquet."
        )

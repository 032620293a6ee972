"""Finding the delimiter, the header and the rows of a CSV or TSV file."""

import csv
import io
import re
from collections import Counter
from collections.abc import Collection, Iterator
from itertools import islice
from pathlib import Path

import pandas as pd

from carscope.errors import InputError
from carscope.util.spelling import folded

DELIMITERS = ("\t", ";", ",", "|")
PREAMBLE = 50  # rows searched for the header
_NUMBER = re.compile(r"[-+]?[\d.,]+([eE][-+]?\d+)?")
_SUMMARIES = "totals?|sums?|summe|gesamt|averages?|avg|means?|median|mittelwert|sd|std"
_FOOTER = re.compile(rf"((grand|column) )?({_SUMMARIES})\.?:?")


def parse(text: str, path: Path, expected: Collection[str]) -> pd.DataFrame:
    """Every cell as text, indexed by line. ``expected`` columns help to find the header."""
    stated = re.match(r'"?sep=(.)"?\n', text, re.IGNORECASE)  # Excel's own hint
    names = {folded(name) for name in expected}
    starts = {d: _start(text, d) for d in ([stated[1]] if stated else DELIMITERS)}
    delimiter = max(starts, key=lambda d: _fit(starts[d], names))
    if not starts[delimiter]:
        raise InputError(f"{path} is empty. Give a table with a header row.")
    header_line, header = _header(starts[delimiter], names)
    while not header[-1]:
        header.pop()
    counting = [name for name in header if name] == [str(n) for n in range(sum(map(bool, header)))]
    if (
        all(_NUMBER.fullmatch(name) for name in header if name)
        and not counting
        and not names & {*header}
    ):
        raise InputError(f"{path} has no header row. Add one that names the columns.")

    rows = {}
    try:
        for line, cells in _rows(text, delimiter, strict=True):
            if line <= header_line or (header[1:] and not "".join(cells).strip("-")):
                continue
            if len(cells) < len(header) or any(cells[len(header) :]):
                raise InputError(
                    f"Line {line} of {path} has {len(cells)} cells, and the header (line "
                    f"{header_line}) has {len(header)}. Remove any footer, and put quotes round "
                    f"cells that hold a {delimiter!r}."
                )
            if cells[: len(header)] == header:
                raise InputError(f"Line {line} of {path} repeats the header. Remove it.")
            rows[line] = cells[: len(header)]
    except csv.Error as error:
        raise InputError(
            f"{path} cannot be read after line {max(rows, default=header_line)}: {error}. Close "
            "any open quote, and write a quote inside a cell twice."
        ) from None
    if not rows:
        raise InputError(f"{path} has a header and no rows. Add examples.")
    table = pd.DataFrame(list(rows.values()), list(rows), header, dtype="str")
    for place in range(max(len(table) - 3, 1), len(table)):
        if _is_summary(table.iloc[:place], table.iloc[place], is_last=place == len(table) - 1):
            raise InputError(
                f"Line {table.index[place]} of {path} is a row of totals or means. Remove it."
            )
    return table.loc[:, [bool(name) for name in header]]  # an unnamed column is a saved index


def _is_summary(above: pd.DataFrame, row: pd.Series, *, is_last: bool) -> bool:
    """By its title, or by numbers that are the sums or means of their columns."""
    matches = []
    for place, cell in enumerate(row):
        if _NUMBER.fullmatch(cell):
            values = pd.to_numeric(above.iloc[:, place].str.replace(",", "."), errors="coerce")
            own = pd.to_numeric(cell.replace(",", "."), errors="coerce")
            rounding = 0.501 * 0.1 ** len(re.split("[.,]", f"{cell}.")[1])
            if rounding < values.std() / 10:  # or many an ordinary value would match
                matches.append(min(abs(own - values.mean()), abs(own - values.sum())) <= rounding)
    place, title = next(((place, cell) for place, cell in enumerate(row) if cell), (0, ""))
    if _FOOTER.fullmatch(folded(title)) and not (above.iloc[:, place] == title).any():
        return (is_last and not all(row)) or any(matches)
    return len(above) >= 10 and len(matches) >= 3 and all(matches)


def _rows(text: str, delimiter: str, *, strict: bool = False) -> Iterator[tuple[int, list[str]]]:
    csv.field_size_limit(max(csv.field_size_limit(), 2**27))
    # Tab-separated files seldom quote, and a sentence may open with a quotation mark.
    unquoted = delimiter == "\t" and re.search(r'(?m)(?:^|\t)"[^"\t\n]*"[^"\t\n]', text)
    reader = csv.reader(
        io.StringIO(text),
        delimiter=delimiter,
        skipinitialspace=True,
        strict=strict,
        quoting=csv.QUOTE_NONE if unquoted else csv.QUOTE_MINIMAL,
    )
    line = 1
    for cells in reader:
        if any(cells := [cell.strip() for cell in cells]):
            yield line, cells
        line = reader.line_num + 1


def _start(text: str, delimiter: str) -> list[tuple[int, list[str]]]:
    return list(islice(_rows(text[:5_000_000], delimiter), 4 * PREAMBLE))


def _fit(rows: list[tuple[int, list[str]]], names: set[str]) -> tuple[int, bool, int, int]:
    """Greater for the delimiter that splits the header, and the rows like it."""
    if not rows:
        return 0, False, 0, 0
    header = _header(rows, names)[1]
    alike = Counter(len(cells) for _, cells in rows)[len(header)]
    return len(names & set(map(folded, header))), len(header) > 1, alike, len(header)


def _header(rows: list[tuple[int, list[str]]], names: set[str]) -> tuple[int, list[str]]:
    """The first row that names the most expected columns, and is as full as a usual row."""
    filled = [sum(map(bool, cells[1:])) for _, cells in rows]
    usual = Counter(filled[len(filled) // 2 :]).most_common(1)[0][0]

    def rank(place: int) -> tuple[int, int]:
        return len(names & set(map(folded, rows[place][1]))), min(filled[place], usual)

    line, cells = rows[max(range(min(len(rows), PREAMBLE)), key=rank)]
    return line, list(cells)

"""Kaggle's beat files: no header, 187 samples and a class on each line."""

import io
import re
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

from carscope.errors import InputError, first_line
from carscope.readers.decoding import as_text, gunzipped, split_lines
from carscope.util.arrays import Array

COLUMNS, LARGEST = 188, 1_000_000_000
FORM = "Each line must hold 187 numbers from 0 to 1, and then a class from 0 to 4."


def read_beats(content: bytes, path: Path) -> tuple[Array, Array]:
    content = gunzipped(content, path, LARGEST)
    # The training file has 411 MB, so it is not copied unless it must be decoded.
    if not content.isascii() or b"\0" in content or not content[:1].isdigit():
        content = "\n".join(split_lines(as_text(content, path))).encode()
    text = content[:100_000].decode(errors="ignore")
    # Title lines, which have few numbers, are passed over.
    first = re.search(r"(?m)^(?:[^\d\r\n]*+\d++){12}[^\r\n]*", text)
    if first is None:
        raise InputError(f"{path} has no line with {COLUMNS} numbers. {FORM}")
    content = content[len(text[: first.start()].encode()) :]
    delimiter = max(("\t", ";", ","), key=lambda mark: first[0].count(mark) >= COLUMNS - 1)
    cells = [cell.strip(' "') for cell in first[0].split(delimiter)]
    # Saving through pandas or R adds a row of column numbers, and perhaps a column of row numbers.
    numbers = [cell.lstrip("VX") for cell in cells if cell]
    has_header = any(numbers == [str(n + start) for n in range(COLUMNS)] for start in (0, 1))
    try:
        with warnings.catch_warnings(action="ignore"):  # of a column with words, found below
            table = pd.read_csv(
                io.BytesIO(content),
                sep=delimiter,
                header=0 if has_header else None,
                index_col=0 if has_header and not cells[0] else False,
                decimal="," if delimiter != "," and "," in text[first.start() :] else ".",
                skipinitialspace=True,
            )
    except ValueError as error:
        raise InputError(f"{path} cannot be read: {first_line(error)}. {FORM}") from None
    table = table.dropna(how="all").dropna(axis=1, how="all")
    if table.shape[1] != COLUMNS:
        raise InputError(f"{path} has {table.shape[1]} columns, not {COLUMNS}. {FORM}")
    values = table.apply(pd.to_numeric, errors="coerce").to_numpy(np.float32)
    beats, classes = values[:, :-1], values[:, -1]
    valid = ((beats >= 0) & (beats <= 1)).all(axis=1) & np.isin(classes, range(5))
    if not valid.all():
        row = valid.argmin() + 1 + has_header + text[: first.start()].count("\n")
        raise InputError(f"Row {row} of {path} is not a beat. {FORM} Correct or remove it.")
    return beats, classes.astype(np.int64)

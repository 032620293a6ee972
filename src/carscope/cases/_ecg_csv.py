"""Kaggle's beat files: no header, 187 samples and a class on each line."""

import io
import re
from pathlib import Path

import numpy as np
import pandas as pd

from carscope.arrays import Array
from carscope.errors import InputError, first_line
from carscope.readers.decoding import decode, gunzipped

COLUMNS, LARGEST = 188, 1_000_000_000
FORM = "Each line must hold 187 numbers from 0 to 1, and then a class from 0 to 4."


def read_beats(content: bytes, path: Path) -> tuple[Array, Array]:
    text, _ = decode(gunzipped(content, path, LARGEST), path)
    del content
    first = re.search(r"\S[^\n]*", text)
    if first is None:
        raise InputError(f"{path} is empty. {FORM}")
    delimiter = max(("\t", ";", ","), key=lambda mark: first[0].count(mark) >= COLUMNS - 1)
    cells = [cell.strip(' "') for cell in first[0].split(delimiter)]
    # Saving through pandas or R adds a row of column numbers, and perhaps a column of row numbers.
    numbers = [cell.lstrip("VX") for cell in cells if cell]
    has_header = any(numbers == [str(n + start) for n in range(COLUMNS)] for start in (0, 1))
    try:
        table = pd.read_csv(
            io.BytesIO(text.encode()),
            sep=delimiter,
            header=0 if has_header else None,
            index_col=0 if has_header and not cells[0] else False,
            decimal="," if delimiter != "," and "," in text[:100_000] else ".",
            skipinitialspace=True,
            low_memory=False,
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
        row = valid.argmin() + 1 + has_header
        raise InputError(f"Row {row} of {path} is not a beat. {FORM} Correct or remove it.")
    return beats, classes.astype(np.int64)

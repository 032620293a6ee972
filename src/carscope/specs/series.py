"""Reading series from npy and npz files."""

import zipfile
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import IO

import numpy as np
import pandas as pd
from numpy.lib import format as npy

from carscope.errors import InputError, unknown
from carscope.readers.tables import DataTable
from carscope.util.arrays import Array
from carscope.util.spelling import folded

LARGEST = 8_000_000_000  # bytes of an npz file, unpacked; an npy file is read as it is needed


def read_arrays(path: Path) -> dict[str, Array]:
    try:
        if not zipfile.is_zipfile(path):
            with path.open("rb") as file:
                _refuse_objects(file, path)
            return {"": np.load(path, mmap_mode="r", allow_pickle=False)}
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > LARGEST:
                raise InputError(f"{path} unpacks to over 8 GB. Save the examples as npy.")
            for name in archive.namelist():
                if name.endswith(".npy"):
                    _refuse_objects(archive.open(name), path)
        with np.load(path, allow_pickle=False) as members:
            return {name: np.asarray(members[name]) for name in members.files}
    except InputError:
        raise
    except (OSError, ValueError, EOFError, zipfile.BadZipFile, zlib.error):
        raise InputError(f"{path} is not a whole npy or npz file. Save it again.") from None


def _refuse_objects(file: IO[bytes], path: Path) -> None:
    read = npy.read_array_header_1_0 if npy.read_magic(file)[0] == 1 else npy.read_array_header_2_0
    if read(file)[2].hasobject:
        raise InputError(
            f"{path} holds Python objects, which are not loaded. Pad the series to one length, "
            "and save numbers or fixed-width strings."
        )


def choose_inputs(
    arrays: dict[str, Array], names: Sequence[str], path: Path, others: Sequence[str]
) -> Array | tuple[Array, ...]:
    """Take the named arrays, or else the only one that has more than one value an example."""
    by_name = {folded(name): array for name, array in arrays.items()}
    if len(arrays) == 1:
        chosen = list(arrays.values())
    elif names:
        for name in names:
            if folded(name) not in by_name:
                raise unknown("array", name, arrays, where=f" in {path}")
        chosen = [by_name[folded(name)] for name in names]
    else:
        chosen = [a for n, a in by_name.items() if a.ndim > 1 and n not in map(folded, others)]
        if len(chosen) != 1:
            raise InputError(f"Set data.input to the examples in {path}: {', '.join(arrays)}.")
    if chosen[0].ndim < 2 or any(array.dtype.kind not in "biuf" for array in chosen):
        raise InputError(
            f"{path} holds {chosen[0].dtype} of shape {chosen[0].shape}. Save numbers, with one "
            "example a row."
        )
    return tuple(chosen) if chosen[1:] else chosen[0]


def as_table(arrays: dict[str, Array], count: int, name: str) -> DataTable:
    """Make a table of the arrays that have one value an example."""
    columns = {
        key: array.reshape(count).astype(str if array.dtype.kind in "SU" else array.dtype.type)
        for key, array in arrays.items()
        if key and array.shape in ((count,), (count, 1))
    }
    return DataTable(pd.DataFrame(columns, index=range(count)), name)

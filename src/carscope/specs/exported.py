"""The weights in a ``pt2`` archive, which is how MLflow logs a PyTorch model by default.

``torch.export.load`` would unpickle anything in it, and needs the GPU that it was saved from.
"""

import json
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

FOLDER = "data/weights/"
CONFIG = f"{FOLDER}model_weights_config.json"
WHOLE = (f"{FOLDER}model.pt", "serialized_state_dict.pt")  # as older versions of PyTorch saved them


def is_exported(path: Path) -> bool:
    if not zipfile.is_zipfile(path):
        return False
    with zipfile.ZipFile(path) as archive:
        return bool(_members(archive).keys() & {CONFIG, *WHOLE})


def exported_weights(path: Path, unpickled: Callable[[bytes], Any]) -> Any:
    with zipfile.ZipFile(path) as archive:
        members = _members(archive)
        for name in WHOLE:
            if name in members:
                return unpickled(archive.read(members[name]))
        state = {}
        for key, entry in json.loads(archive.read(members[CONFIG]))["config"].items():
            data = archive.read(members[FOLDER + entry["path_name"]])
            pickled = entry["use_pickle"]
            state[key] = unpickled(data) if pickled else _tensor(data, entry["tensor_meta"])
        return state


def _members(archive: zipfile.ZipFile) -> dict[str, str]:
    """By their paths below the archive's one top folder, if it has one."""
    return {name.split("/", 1)[-1]: name for name in archive.namelist()}


def _tensor(data: bytes, meta: dict[str, Any]) -> torch.Tensor:
    from torch._export.serde.serialize import deserialize_scalar_type

    dtype = deserialize_scalar_type(meta["dtype"])
    sizes, strides = ([number["as_int"] for number in meta[key]] for key in ("sizes", "strides"))
    if 0 in sizes:
        return torch.empty(sizes, dtype=dtype)
    values = torch.frombuffer(bytearray(data), dtype=dtype)
    return values.as_strided(sizes, strides, meta["storage_offset"]["as_int"])

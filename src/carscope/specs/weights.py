"""Loading saved weights into a model, without building the objects in a checkpoint."""

import json
import warnings
from collections.abc import Mapping
from io import BytesIO
from pathlib import Path
from pickle import UnpicklingError
from typing import Any, BinaryIO
from zipfile import ZipFile, is_zipfile

import safetensors.torch
import torch
from torch import nn

from carscope.errors import InputError, first_line
from carscope.pytorch.modules import unwrapped
from carscope.util.wording import listed

# Where training frameworks keep the weights in a checkpoint, in order of preference.
NESTS = ("state_dict", "model_state_dict", "model_state", "model", "net", "module", "weights")
SUFFIXES = (".safetensors", ".pt2", ".pth", ".pt", ".ckpt", ".bin")
# In a pt2 archive: the list of its tensors, or the one file in which older versions kept them all.
PT2_LIST = "data/weights/model_weights_config.json"
PT2_WHOLE = ("data/weights/model.pt", "serialized_state_dict.pt")


class _Inert:
    """Stands in for any class that a checkpoint mentions beside its weights."""

    def __init__(self, *args: Any, **kwargs: Any) -> None: ...


def load_into(model: nn.Module, path: Path, name: str, allow_pickle: bool) -> list[str]:
    """Load the weights, and return any remarks. Weights that do not fit are an error."""
    state, remarks = _unnested(_read(_only_file(path, name), name, allow_pickle), name)
    target = unwrapped(model)
    slots = target.state_dict()
    state = {_bare(key): tensor for key, tensor in state.items()}
    prefix = _prefix(state, {_bare(key) for key in slots}, name)
    given = {key: state[prefix + _bare(key)] for key in slots if prefix + _bare(key) in state}
    tied = {slots[key].data_ptr() for key in given if not nn.parameter.is_lazy(slots[key])}
    used = {prefix + _bare(key) for key in given}
    faults = {
        "missing": [
            key
            for key in slots.keys() - given.keys()
            if not key.endswith("num_batches_tracked") and slots[key].data_ptr() not in tied
        ],
        "not in the model": [key for key in state.keys() - used if key.startswith(prefix)],
        "of another shape": [
            f"{key} is {tuple(tensor.shape)} and should be {tuple(slots[key].shape)}"
            for key, tensor in given.items()
            if not nn.parameter.is_lazy(slots[key]) and tensor.shape != slots[key].shape
        ],
    }
    if named := [f"{len(v)} {kind} ({listed(sorted(v), 4)})" for kind, v in faults.items() if v]:
        raise InputError(
            f"The weights in {name} do not fit the model: {'; '.join(named)}. Build the model "
            "that they were saved from, with the same arguments."
        )
    target.load_state_dict(given, strict=False)
    if outside := sorted(state.keys() - used):
        remarks.append(f"Only {prefix}* was loaded from {name}, and not {listed(outside, 4)}.")
    return remarks


def _only_file(path: Path, name: str) -> Path:
    if not path.is_dir():
        return path
    if (path / "MLmodel").is_file() and (path / "weights.safetensors").is_file():
        return path / "weights.safetensors"  # a registered repair's, beside its exported graph
    files = sorted(file for file in path.rglob("*") if file.suffix.lower() in SUFFIXES)
    files = [file for file in files if file.parent.name != "probes"]
    if len(files) != 1:
        held = listed(str(file.relative_to(path)) for file in files) or "none"
        raise InputError(f"{name} must hold one weights file, and holds {held}. Name the file.")
    return files[0]


def _read(path: Path, name: str, allow_pickle: bool) -> Any:
    with path.open("rb") as file:
        start = file.read(32)
    if start.startswith(b"version https://git-lfs"):
        raise InputError(f"{name} is a Git LFS pointer. Run 'git lfs pull'.")
    try:
        with warnings.catch_warnings(action="ignore"):
            if start[8:9] == b"{":
                return safetensors.torch.load_file(path)
            if is_zipfile(path) and (state := _exported(path, allow_pickle)) is not None:
                return state
            with path.open("rb") as file:
                return _unpickled(file, allow_pickle)
    except Exception as error:  # a damaged file can fail anywhere in a decoder
        refused = isinstance(error, UnpicklingError) and not allow_pickle
        if refused and start.startswith((b"PK", b"\x80")):
            raise _pickled(name) from None
        reason = "unknown format" if refused else first_line(error)
        raise InputError(
            f"{name} is damaged, or is not a safetensors file or a state dict ({reason:.200}). "
            "Save it with torch.save(model.state_dict(), path)."
        ) from None


def _exported(path: Path, allow_pickle: bool) -> Any:
    """Read the weights of a ``pt2`` archive, MLflow's default, or return None for any other.

    ``torch.export.load`` would unpickle anything in it, and needs the GPU that it was saved from.
    """
    with ZipFile(path) as archive:
        members = {name.split("/", 1)[-1]: name for name in archive.namelist()}  # below the top
        if whole := [members[name] for name in PT2_WHOLE if name in members]:
            return _unpickled(BytesIO(archive.read(whole[0])), allow_pickle)
        if PT2_LIST not in members:
            return None
        state = {}
        for key, entry in json.loads(archive.read(members[PT2_LIST]))["config"].items():
            data = archive.read(members[f"data/weights/{entry['path_name']}"])
            if entry["use_pickle"]:
                state[key] = _unpickled(BytesIO(data), allow_pickle)
            else:
                state[key] = _tensor(data, entry["tensor_meta"])
        return state


def _tensor(data: bytes, meta: dict[str, Any]) -> torch.Tensor:
    # PyTorch has no public way to decode these numbers for dtypes.
    from torch._export.serde.serialize import deserialize_scalar_type

    dtype = deserialize_scalar_type(meta["dtype"])
    sizes, strides = ([number["as_int"] for number in meta[key]] for key in ("sizes", "strides"))
    if 0 in sizes:
        return torch.empty(sizes, dtype=dtype)
    values = torch.frombuffer(bytearray(data), dtype=dtype)
    return values.as_strided(sizes, strides, meta["storage_offset"]["as_int"])


def _unpickled(file: BinaryIO, allow_pickle: bool) -> Any:
    if allow_pickle:
        return torch.load(file, map_location="cpu", weights_only=False)
    zipped = file.read(2) == b"PK"
    if zipped and any(name.endswith("/constants.pkl") for name in ZipFile(file).namelist()):
        raise UnpicklingError("A TorchScript archive holds code.")
    file.seek(0)
    others = torch.serialization.get_unsafe_globals_in_checkpoint(file) if zipped else []
    file.seek(0)
    stand_ins = [(type("Inert", (_Inert,), {}), other) for other in others]
    with torch.serialization.safe_globals([*stand_ins]):
        return torch.load(file, map_location="cpu", weights_only=True)


def _pickled(name: str) -> InputError:
    return InputError(
        f"{name} holds pickled objects, which could run code. Save only the weights, with "
        "torch.save(model.state_dict(), path), or set model.allow_pickle if you trust the file."
    )


def _unnested(saved: Any, name: str) -> tuple[dict[str, torch.Tensor], list[str]]:
    if isinstance(saved, nn.Module):
        return dict(saved.state_dict()), []
    if isinstance(saved, _Inert):
        raise _pickled(name)
    if _is_state(saved):
        return dict(saved), []
    members = saved if isinstance(saved, Mapping) else {}
    nests = [key for key, value in members.items() if _is_state(value)]
    chosen = next((key for key in NESTS if key in nests), nests[0] if len(nests) == 1 else None)
    if chosen is None:
        beside_tensors = any(map(torch.is_tensor, members.values()))
        wanted = members if beside_tensors else NESTS
        if not nests and any(isinstance(members.get(key), _Inert) for key in wanted):
            raise _pickled(name)
        held = f"several ({listed(map(str, nests))})" if nests else "none"
        raise InputError(f"{name} must hold one state dict, and holds {held}. Save it by itself.")
    others = listed(repr(key) for key in nests if key != chosen)
    remarks = [f"The weights in {name} are those under {chosen!r}, not {others}."] if others else []
    return dict(members[chosen]), remarks


def _is_state(value: Any) -> bool:
    return isinstance(value, Mapping) and bool(value) and all(map(torch.is_tensor, value.values()))


def _bare(key: Any) -> str:
    return str(key).replace("_orig_mod.", "")


def _prefix(state: Mapping[str, Any], model_keys: set[str], name: str) -> str:
    """Find what a wrapper put before every key, such as "module." or "model."."""
    counts = {"": 0}
    for key in state:
        for cut in [0, *(place + 1 for place, letter in enumerate(key) if letter == ".")]:
            if key[cut:] in model_keys:
                counts[key[:cut]] = counts.get(key[:cut], 0) + 1
    best = [prefix for prefix, count in counts.items() if count == max(counts.values())]
    if len(best) > 1 and "" not in best:
        raise InputError(
            f"{name} holds weights for this model under {listed(map(repr, best))}. Save the one "
            "that you mean by itself."
        )
    return best[0]

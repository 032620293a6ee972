"""Digests of a user's model, for cache keys and for checking saved probes against it."""

import hashlib
import os
import sys
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path
from types import FunctionType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch import nn

from carscope.models.content import content_digest, enclosed
from carscope.models.layers.tap import Network, tapped
from carscope.models.layers.trial_passes import trial_batch
from carscope.models.predictor import Predictor
from carscope.models.pytorch import read
from carscope.pytorch.batch import Inputs, tensor_bytes
from carscope.pytorch.modules import named_layers
from carscope.pytorch.nested import tensors_in
from carscope.pytorch.precision import is_quantised
from carscope.util.files import digest_of, is_installed

MODEL_LIBRARIES = ("torchvision", "timm", "transformers", "xgboost", "lightgbm", "onnxruntime")


def weights_digest(model: nn.Module) -> str:
    """The same for any wrapper, device or file format."""
    if isinstance(model, Predictor):
        return content_digest(model.model)
    digest = hashlib.sha256()
    for name, module in named_layers(model).items():
        held: dict[str, Any] = {**module._parameters, **module._buffers}
        if is_quantised(module):
            held |= module.state_dict()
        for path, tensor in tensors_in(held).items():
            digest.update(f"{name}{path}{tensor.shape}{tensor.dtype}".encode())
            digest.update(b"" if tensor.is_meta else tensor_bytes(tensor))
    return digest.hexdigest()


def definition_digest(model: nn.Module) -> str:
    """Of the model's code and settings. Before any pass, it is the same for any examples."""
    settings = [
        (name, type(module).__qualname__, _settings(module))
        for name, module in named_layers(model).items()
    ]
    libraries = [sys.modules[name].__version__ for name in MODEL_LIBRARIES if name in sys.modules]
    parts = settings, libraries, sorted(_own_code(model))
    return hashlib.sha256(repr(parts).encode()).hexdigest()


def behaviour_digest(network: Network, inputs: Inputs) -> str:
    """For keys alone, as it changes with the examples: a few outputs, and what passes have set.

    The model's code may read anything, such as a global or the environment.
    """
    with tapped(network, [], inputs) as tap, torch.no_grad():
        outputs = tensor_bytes(tap(trial_batch(inputs, network.trial_size).placed(tap.model))[0])
    parts = definition_digest(network.module), network.head
    return hashlib.sha256(repr(parts).encode() + outputs).hexdigest()


def outputs_digest(network: Network, inputs: Inputs) -> str:
    """For a predictor that runs the user's code, which may ask a file or a server at any row."""
    return hashlib.sha256(read(network, inputs, [])[1].tobytes()).hexdigest()


def raw_digest(inputs: Inputs) -> str:
    """Of tables and texts as they were given. Verdicts quote them, whatever the model sees."""
    digest = hashlib.sha256()
    for part, source in enumerate(inputs.sources):
        index = inputs.index[inputs.part == part]
        if source.raw and source.raw.table is not None:
            digest.update(source.raw.table.iloc[index].to_csv().encode(errors="replace"))
        elif source.raw and source.kind == "text":
            digest.update(repr([*map(source.raw.read, index)]).encode())
    return digest.hexdigest()


def _settings(module: nn.Module) -> Any:
    ignored = {*vars(nn.Identity()), "name_or_path", "_name_or_path"}
    return _plain({name: value for name, value in vars(module).items() if name not in ignored})


def _plain(value: Any, depth: int = 6) -> Any:
    """The numbers and words in a value, wherever they came from: the environment, say."""
    if isinstance(value, bool | int | float | np.generic) or value is None:
        return value
    if isinstance(value, str):  # a project may be in another folder next time
        return None if os.path.isabs(value) else value  # noqa: PTH117
    if (
        isinstance(value, np.ndarray | torch.Tensor)
        and value.dtype != object
        and not getattr(value, "is_meta", False)
    ):
        content = value.tobytes() if isinstance(value, np.ndarray) else tensor_bytes(value)
        return hashlib.sha256(content).hexdigest()
    if not depth or isinstance(value, nn.Module | type | ModuleType):
        return None
    if isinstance(value, dict):  # by dict's own method, as a lazy one would load everything
        return sorted((str(k), repr(_plain(member, depth - 1))) for k, member in dict.items(value))
    if isinstance(value, tuple | list | set | frozenset):
        members = [repr(_plain(member, depth - 1)) for member in value]
        return sorted(members) if isinstance(value, set | frozenset) else members
    if isinstance(value, FunctionType):
        own = not is_installed(value.__code__.co_filename)
        return _plain([value.__defaults__, enclosed(value)], depth - 1) if own else None
    source = getattr(sys.modules.get(type(value).__module__), "__file__", None)
    is_record = isinstance(value, SimpleNamespace | Namespace) or (
        source and not is_installed(source)
    )
    return _plain(getattr(value, "__dict__", None), depth - 1) if is_record else None


def _own_code(model: nn.Module) -> Iterator[str]:
    """Digests of the files that define the model's classes, and of all other uninstalled code."""
    defining = {type(module).__module__ for module in model.modules()}
    for name, module in list(sys.modules.items()):
        file = vars(module).get("__file__") if hasattr(module, "__dict__") else None
        if not isinstance(file, str) or name.partition(".")[0] in ("carscope", "__main__", "torch"):
            continue
        if name in defining or not is_installed(file):
            yield digest_of(Path(file)) or ""
        if name in defining and not is_installed(file):
            yield repr(_plain({k: v for k, v in vars(module).items() if not k.startswith("__")}))

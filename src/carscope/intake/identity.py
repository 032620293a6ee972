"""Digests of a user's model, for cache keys and for checking saved probes against it."""

import hashlib
import sys
from collections.abc import Iterator
from importlib import metadata
from pathlib import Path
from typing import Any

import torch
from torch import nn

from carscope.model.inputs import Inputs, tensor_bytes
from carscope.model.modules import named_layers
from carscope.model.nested import tensors_in
from carscope.model.tap import Network, tapped
from carscope.model.trial_passes import trial_batch
from carscope.util.files import digest_of

MODEL_LIBRARIES = ("torchvision", "timm", "transformers")


def weights_digest(model: nn.Module) -> str:
    """The same for any wrapper, device or file format."""
    digest = hashlib.sha256()
    for name, module in named_layers(model).items():
        held = {**module._parameters, **module._buffers}
        for path, tensor in tensors_in(held).items():
            digest.update(f"{name}{path}{tensor.shape}{tensor.dtype}".encode())
            digest.update(tensor_bytes(tensor))
    return digest.hexdigest()


def behaviour_digest(network: Network, inputs: Inputs) -> str:
    """Changes with the model's code and settings.

    A few outputs are included, as the code may read anything: a file, a global, the environment.
    """
    with tapped(network, [], inputs) as tap, torch.no_grad():
        outputs = tensor_bytes(tap(trial_batch(inputs).placed(tap.model))[0])
    settings = [
        (name, type(module).__qualname__, _plain_attributes(module))
        for name, module in named_layers(network.module).items()
    ]
    libraries = [metadata.version(name) for name in MODEL_LIBRARIES if name in sys.modules]
    parts = settings, libraries, sorted(_own_code(network.module)), network.head
    return hashlib.sha256(repr(parts).encode() + outputs).hexdigest()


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


def _plain_attributes(module: nn.Module) -> list[tuple[str, Any]]:
    def plain(value: Any) -> bool:
        if isinstance(value, tuple | list):
            return all(map(plain, value))
        return isinstance(value, bool | int | float | str)

    ignored = ("training", "name_or_path")
    attributes = sorted(vars(module).items())
    return [(k, v) for k, v in attributes if plain(v) and k[0] != "_" and k not in ignored]


def _own_code(model: nn.Module) -> Iterator[str]:
    """Digests of the files that define the model's classes, and of all other uninstalled code."""
    defining = {type(module).__module__ for module in model.modules()}
    installed = (sys.prefix, sys.base_prefix)
    for name, module in list(sys.modules.items()):
        file = vars(module).get("__file__") if hasattr(module, "__dict__") else None
        if not isinstance(file, str) or name.partition(".")[0] in ("carscope", "__main__", "torch"):
            continue
        if name in defining or not (file.startswith(installed) or "-packages" in file):
            yield digest_of(Path(file)) or ""
